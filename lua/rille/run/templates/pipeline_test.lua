-- Run this file with rille.
local pipeline, out = rille.fs.parent(arg[0]) .. "/KEY.lua", os.tmpname()
os.remove(out)

_G.arg = { "--out", out }
dofile(pipeline)
local run = assert(rille.current_run())
run:close()
rille.fs.remove_tree(out)

assert(run.last_metrics.reward > 0.8, "the reward must rise from 0.5")
print("passed")
