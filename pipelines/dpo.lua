-- Trains a model to find chosen replies likelier, and rejected ones less so, than a reference does.
local Trainer = require("rille.train.trainer")
local dpo = require("rille.train.dpo")
local dpo_losses = require("rille.train.dpo_losses")
local inputs = require("rille.inputs")
local rille = require("rille")

local DPO = {
  title = "DPO",
  { name = "beta", type = "number", default = 0.1, above = 0, live = true,
    help = "Scales the log-ratios; more keeps the model nearer to the reference",
    known_as = { trl = "beta", mindspeed = "megatron_training.dpo_beta" } },
  { name = "loss_type", type = "list", default = { "sigmoid" }, live = true, metavar = "NAME",
    choices = rille.json.keys(dpo_losses.by_name), help = "The loss; several are summed",
    known_as = { trl = "loss_type", mindspeed = "megatron_training.dpo_loss_type" } },
  { name = "loss_weights", type = "list", metavar = "NUMBER", live = true,
    help = "One for each loss type; by default, all are 1",
    known_as = { trl = "loss_weights" } },
  { name = "label_smoothing", type = "number", default = 0, min = 0, live = true,
    help = "The probability that a pair's labels are the wrong way round",
    known_as = { trl = "label_smoothing", mindspeed = "megatron_training.dpo_label_smoothing" } },
  { name = "pref_ftx", type = "number", default = 0, min = 0, live = true,
    help = "Weighs minus the mean log-prob of each chosen reply's tokens",
    known_as = { mindspeed = "megatron_training.pref_ftx" } },
  { name = "discopop_tau", type = "number", default = 0.05, above = 0, live = true,
    help = "The temperature at which discopop blends its two terms",
    known_as = { trl = "discopop_tau" } },
  { name = "ref_model", metavar = "NAME", help = "The reference, if not the model as it was",
    known_as = { trl = "ref_model" } },
}

local run = rille.run(Trainer.command(dpo, {
  name = "dpo",
  summary = "Trains a model on pairs of a chosen and a rejected reply (arXiv:2305.18290).",
  options = { DPO },
  check = dpo_losses.check,
}))
local trainer, name = Trainer.new(run, dpo), run.options.ref_model

local reference = name and inputs.model(run.options, true, name) or run.origin:reference()
local id = name and run.models.policy:first_token_unlike(reference)
if id then
  rille.errors.usage("--ref-model must have the tokenizer of --model, but token %d differs", id)
end
run.models.reference = reference
trainer:train()
