std = "lua54"
max_line_length = 100
self = false
read_globals = { "rille" }
exclude_files = { "build", "runs" }
-- Declarations of the host's functions have no bodies.
files["lua/rille/host"] = { unused_args = false }
