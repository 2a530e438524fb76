local errors = require("rille.errors")
local fs = require("rille.fs")

--- The environment variables that rille shares with huggingface_hub.
---@class rille.hub.settings
local M = {}

--- The value of the first of some variables that is set and not empty.
---@param ... string
---@return string?
local function variable(...)
  for _, name in ipairs({ ... }) do
    local value = os.getenv(name)
    if value and value ~= "" then
      return value
    end
  end
end

---@param path string
---@return string
local function expand(path)
  if not (path .. "/"):find("^~/") then
    return path
  end
  return (variable("HOME") or errors.fail("set HOME or HF_HOME, for the cache of models"))
    .. path:sub(2)
end

---@return string
local function home()
  return variable("HF_HOME") or (variable("XDG_CACHE_HOME") or "~/.cache") .. "/huggingface"
end

--- The folder that holds the cached models.
---@return string
function M.cache_folder()
  return expand(variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") or home() .. "/hub")
end

--- The hub's address, without a slash at its end.
---@return string
function M.endpoint()
  local endpoint = (variable("HF_ENDPOINT") or "https://huggingface.co"):gsub("/+$", "")
  if not endpoint:find("^https?://[^%s%c]+$") then
    errors.fail('HF_ENDPOINT must be an address that starts with https:// or http://, not "%s"',
      endpoint)
  end
  return endpoint
end

--- The user's access token, if there is one.
---@return string?
function M.token()
  local text, source = variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"), "HF_TOKEN"
  if not text then
    source = variable("HF_TOKEN_PATH") or home() .. "/token"
    source = variable("HOME") and expand(source) or source
    text = fs.exists(source) and fs.read(source):gsub("^\u{FEFF}", "") or ""
  end
  local token = text:match("^%s*(%g*)%s*$")
  if not token then
    errors.fail("%s must hold one token and nothing else", source)
  end
  return token ~= "" and token or nil
end

--- Tells whether requests are forbidden.
---@return boolean
function M.is_offline()
  local value = (variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE") or ""):upper()
  return value == "1" or value == "ON" or value == "YES" or value == "TRUE"
end

--- How many seconds of silence end a request.
---@param is_download boolean Whether it fetches a file, or only asks about one.
---@return integer
function M.timeout(is_download)
  local name = is_download and "HF_HUB_DOWNLOAD_TIMEOUT" or "HF_HUB_ETAG_TIMEOUT"
  local seconds = math.tointeger(tonumber(variable(name) or "10"))
  if not seconds or seconds < 1 then
    errors.fail('%s must be a whole number of seconds, not "%s"', name, variable(name))
  end
  return seconds --[[@as integer]]
end

--- The file of trusted certificates, if not the system's.
---@return string?
function M.certificates()
  return variable("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
end

return M
