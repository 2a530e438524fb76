-- Run this file with rille.
local feature, out = rille.fs.parent(arg[0]) .. "/KEY.lua", os.tmpname()
os.remove(out)

local run = rille.run({
  arguments = { "--feature", feature, "--NAME-target", "0.9", "--out", out },
})
local rewards, best = { 0.5, 0.2, 1, 0 }, {}
run:loop(function(step)
  best[#best + 1] = run.last_metrics and run.last_metrics.best_reward
  run:log("reward", rewards[step])
end)
run:close()
rille.fs.remove_tree(out)

assert(best[1] == 0.5 and best[2] == 0.5, "a worse step must leave the best reward as it was")
assert(run.step == 3, "the run must stop at the step that reaches the target")
print("passed")
