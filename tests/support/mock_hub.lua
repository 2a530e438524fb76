-- A hub with a model and a data set, both owner/tiny, on two loopback ports: its own, and that of a
-- store to which it redirects for large files. This process serves while a second rille asks.
local fs = require("rille.fs")
local json = require("rille.json")
local socket = require("socket")
local support = require("tests.support")

local MockHub = {}
MockHub.__index = MockHub

local function listen()
  local server = assert(socket.bind("127.0.0.1", 0))
  return server, "http://127.0.0.1:" .. select(2, server:getsockname())
end

-- `files` maps paths to contents. `hub.intercept(request, answer)` may change any answer, which is
-- { status, headers, body, sent = how many bytes of it get through, head_sent = the same for its
-- headers, has_no_length }.
function MockHub.new(files)
  local hub = { files = files, commit = ("a"):rep(40), home = support.temp_path() }
  hub.cache = hub.home .. "/hub/models--owner--tiny"
  hub.server, hub.url = listen()
  hub.store, hub.store_url = listen()
  return setmetatable(hub, MockHub)
end

function MockHub:__close()
  self.server:close()
  self.store:close()
end

function MockHub.etag(content)
  local sum = 0
  for index = 1, #content do
    sum = sum * 31 + content:byte(index)
  end
  return ("%016x"):format(sum)
end

local function refusal(status, code, commit)
  return { status = status, headers = { ["X-Error-Code"] = code, ["X-Repo-Commit"] = commit } }
end

local function content_answer(content, request)
  local first = tonumber((request.headers.range or ""):match("^bytes=(%d+)%-$"))
  local range = first and ("bytes %d-%d/%d"):format(first, #content - 1, #content)
  return {
    status = first and 206 or 200,
    headers = { ["Content-Range"] = range },
    body = content:sub((first or 0) + 1),
  }
end

-- Two entries a page.
function MockHub:listing(request)
  local path, query, page = request.path:match("^([^?]*)%??(%D*)(%d*)$")
  local folder, entries = path:match("/tree/%x+/?(.*)"):gsub(".+", "%0/"), {}
  for _, file in ipairs(json.keys(self.files)) do
    local name = file:sub(1, #folder) == folder and folder .. file:match("[^/]*", #folder + 1)
    local kind = self.files[name] and "file" or "directory"
    entries[#entries + 1] = name and { type = kind, path = name, size = #(self.files[name] or "") }
      or nil
    if name and name ~= file and query:find("recursive=true") then
      entries[#entries + 1] = { type = "file", path = file, size = #self.files[file] }
    end
  end
  local first = tonumber(page) or 1
  local link = entries[first + 2] and ('<%s%s?%s&cursor=%d>; rel="next"')
    :format(self.url, path, query:match("^[^&]*"), first + 2)
  local body = json.encode({ entries[first], entries[first + 1] })
  return { status = 200, headers = { Link = link }, body = body }
end

function MockHub:answer(request)
  local name, revision, file = request.path:match("^/(.*)/resolve/([^/]*)/(.*)$")
  name = name and name:gsub("^datasets/", "")
  if request.to_store then
    return content_answer(self.files[request.path:sub(2)], request)
  elseif request.path:find("^/api/models/owner/tiny/tree/")
    or request.path:find("^/api/datasets/owner/tiny/tree/") then
    return self:listing(request)
  elseif name ~= "owner/tiny" and name ~= "moved" then
    return refusal(401, "RepoNotFound")
  elseif revision ~= "main" and revision ~= "refs%2Fpr%2F1" and revision ~= self.commit then
    return refusal(404, "RevisionNotFound")
  elseif not self.files[file] then
    return refusal(404, "EntryNotFound", self.commit)
  end
  local answer, etag = content_answer(self.files[file], request), self.etag(self.files[file])
  answer.headers.ETag = 'W/"' .. etag .. '"'
  if file:find("safetensors$") or file:find("parquet$") then
    answer = { status = 302, body = "Found", headers = {} }
    answer.headers.Location = self.store_url .. "/" .. file
    answer.headers["X-Linked-Etag"] = '"' .. etag .. '"'
    answer.headers["X-Linked-Size"] = #self.files[file]
  elseif name ~= "moved" then
    return { status = 307, headers = { Location = request.path:gsub("owner/tiny", "moved") } }
  end
  answer.headers["X-Repo-Commit"] = self.commit
  return answer
end

function MockHub:serve(server)
  local client = assert(server:accept())
  client:settimeout(10)
  local request = { headers = {}, to_store = server == self.store }
  request.method, request.path = assert(client:receive()):match("^(%u+) (%S+)")
  repeat
    local name, value = assert(client:receive()):match("^([^:]+): (.*)$")
    request.headers[(name or ""):lower()] = value
  until not name
  self.requests[#self.requests + 1] = request
  local answer = self:answer(request)
  if self.intercept then
    self.intercept(request, answer)
  end
  local body = answer.body or ""
  local lines = { ("HTTP/1.1 %d Mock"):format(answer.status) }
  lines[2] = not answer.has_no_length and "Content-Length: " .. #body or nil
  for _, name in ipairs(json.keys(answer.headers)) do
    lines[#lines + 1] = name .. ": " .. answer.headers[name]
  end
  body = request.method == "GET" and body:sub(1, answer.sent) or ""
  local head = table.concat(lines, "\r\n") .. "\r\n\r\n"
  client:send(answer.head_sent and head:sub(1, answer.head_sent) or head .. body)
  client:close()
end

local UNSET = "HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_TOKEN HUGGING_FACE_HUB_TOKEN HF_TOKEN_PATH "
  .. "HF_HUB_OFFLINE TRANSFORMERS_OFFLINE"

-- Has the client resolve `arguments`, which is Lua source. Gives the folder, or nil and the
-- failure.
function MockHub:resolve(arguments, variables)
  return self:call('require("rille.hub").resolve, ' .. (arguments or '"owner/tiny"'), variables)
end

-- Has the client run `pcall(source)`. Gives the result as text, or nil and the failure.
-- `hub.requests` then lists what was asked. `hub.while_idle` is called between requests.
-- `hub.confine` goes before the client's command.
function MockHub:call(source, variables)
  local environment = { HF_HOME = self.home, HF_ENDPOINT = self.url .. "/", no_proxy = "*" }
  for name in UNSET:gmatch("%S+") do
    environment[name] = ""
  end
  for name, value in pairs(variables or {}) do
    environment[name] = value
  end
  local script = ([[local ok, result = pcall(%s)
    assert(ok or require("rille.errors").is_failure(result), result)
    io.write(ok and "+" or "-", tostring(result))]]):format(source)
  local done = support.temp_path()
  self.requests, self.log = {}, support.temp_file("", "")
  local client <close> = io.popen(("%s%s 2>%s || printf failed; touch %s")
    :format(self.confine or "", support.command({ "-e", script }, environment), self.log, done))
  while not fs.exists(done) do
    local servers = self.is_down and {} or { self.server, self.store }
    for _, server in ipairs(socket.select(servers, nil, 0.005)) do
      self:serve(server)
    end
    if self.while_idle then
      self.while_idle()
    end
  end
  local output = client:read("a")
  assert(not output:find("failed$"), fs.read(self.log))
  if output:find("^%+") then
    return output:sub(2)
  end
  return nil, output:sub(2)
end

-- Stops listening, so that connections are refused.
function MockHub:shut_down()
  self.is_down = true
  self:__close()
end

return MockHub
