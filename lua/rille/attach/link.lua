local Attendant = require("rille.sockets.attendant")
local json = require("rille.json")
local system = require("rille.host.system")

--- The job's end of the line to its gateway, and what it publishes there.
---@class rille.attach.Link
---@field socket rille.Socket
---@field published table<string, string> By topic.
---@field private gateway rille.sockets.Attendant
local Link = {}
Link.__index = Link

local CHANGES_SHOWN = 5

--- Starts a gateway that does not listen yet.
---@return rille.attach.Link
function Link.open()
  local gateway = Attendant.start("rille.attach.gateway")
  return setmetatable({ socket = gateway.link, gateway = gateway, published = {} }, Link)
end

--- Makes the gateway listen.
---@param run rille.Run
---@param ... string As `Gateway:listen` takes.
---@return string tcp_address
function Link:listen(run, ...)
  self.socket:send(...)
  self:publish_status(run, false)
  return self.gateway:answer()
end

--- Gives the gateway a topic's newest text.
---@param topic "status"|"activity"|"metrics"|"samples"
---@param text string
function Link:publish(topic, text)
  self.published[topic] = text
  self.socket:send("publish", topic, text)
end

--- Publishes how a run stands.
---@param run rille.Run
---@param is_paused boolean
function Link:publish_status(run, is_paused)
  local status, changes = json.object(), run.changes.list
  status.state = is_paused and "paused" or "running"
  status.step = run.state.step
  status.steps = run.options.steps
  status.pipeline = run.command.name
  status.pid = system.pid()
  status.checkpoint = run.state.saved and run.state.saved.path
  status.features = {}
  status.changes = {}
  for i, feature in ipairs(run.command.plan.on) do
    status.features[i] = feature.name
  end
  for i = math.max(#changes - CHANGES_SHOWN + 1, 1), #changes do
    local change = changes[i]
    status.changes[#status.changes + 1] = change.name and ("step %d: %s%s"):format(change.step,
      run.changes.describe(change), change.error and ", which raised " .. change.error or "")
  end
  self:publish("status", json.encode(status))
end

--- Sends a message to a client.
---@param client string
---@param ... string Its id, its kind and the rest.
function Link:send(client, ...)
  self.socket:send("send", client, ...)
end

--- Tells the clients how the job ended, and ends the gateway. It may be called again.
---@param how string Follows "the job".
function Link:close(how)
  self.gateway:stop(how)
end

return Link
