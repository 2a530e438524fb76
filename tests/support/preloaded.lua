local support = require("tests.support")

local built = {}

-- Adds to `variables` those that put tests/fixtures/preloaded/NAME.c before the C library.
return function(name, variables)
  if built[name] == nil then
    built[name] = support.temp_path(".so")
    assert(os.execute(("cc -std=c11 -D_GNU_SOURCE -O1 -Wall -Wextra -Werror -shared -fPIC -o %s "
      .. "tests/fixtures/preloaded/%s.c"):format(built[name], name)))
  end
  variables.LD_PRELOAD = built[name]
  variables.ASAN_OPTIONS = (os.getenv("ASAN_OPTIONS") or "") .. ":verify_asan_link_order=0"
  return variables
end
