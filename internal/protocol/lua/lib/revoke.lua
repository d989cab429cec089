-- Marks a grant as revoked, and leaves its time as it is. Needs the libraries server and holders.

local function revoke(held)
  held.state = 'r'
  if held == current then
    set_grant(lock, 'r', held.id, held.fence, held.terms, 'KEEPTTL')
  else
    write_share(held)
  end
end
