local columns = require("rille.data.columns")
local errors = require("rille.errors")
local json = require("rille.json")
local plural = require("rille.plural")
local terminal = require("rille.terminal")

--- Puts a row's images into its prompt. The text gets a marker for each; once it is tokenized,
--- each marker's image token is repeated for every cell of its image.
---@class rille.ImageReader
---@field private processor? rille.ImageProcessor
---@field private marker string
---@field private options table<string, any>
---@field private has_warned? boolean
local Reader = {}
Reader.__index = Reader

local PLACEHOLDER = "<image>"
local IMAGE_PARTS = { image = true, image_url = true, input_image = true }

--- A reader for a model, as a command's options limit sizes.
---@param tokenizer rille.Tokenizer
---@param processor? rille.ImageProcessor Absent if the model reads only text.
---@param options table<string, any>
---@return rille.ImageReader
function Reader.new(tokenizer, processor, options)
  if not processor and (options.min_pixels or options.max_pixels) then
    errors.usage("--min-pixels and --max-pixels need a model that reads images")
  elseif (options.min_pixels or 0) > (options.max_pixels or math.huge) then
    errors.usage("--min-pixels %d is above --max-pixels %d", options.min_pixels, options.max_pixels)
  end
  local marker = processor and tokenizer:decode(processor.marker)
  return setmetatable({ processor = processor, marker = marker, options = options }, Reader)
end

--- What a row's column lists. In CSV a list is JSON text.
local function listed_in(row, where, ...)
  local value, key = columns.find(row, { ... })
  if type(value) == "string" and value:find('^%s*%[%s*["%]]') then
    value = json.decode(value, ('%s: "%s"'):format(where, key))
  end
  return json.is_array(value) and value or { value ~= "" and value or nil }
end

--- A message's content as text, with a marker for each image. `take` is given each one's source,
--- or nil for the next of the row's, and gives the marker.
local function text_of(content, take, has_column, where)
  local parts = {}
  for i, part in ipairs(type(content) == "string" and { { text = content } } or content) do
    if json.is_object(part) and IMAGE_PARTS[part.type] then
      parts[i] = take(require("rille.images.file").source_in(part))
    elseif json.is_object(part) and type(part.text) == "string" then
      parts[i] = has_column and part.text:gsub(PLACEHOLDER, function() return take() end)
        or part.text
    else
      errors.fail("%s: a message has a part of the type %s; rille reads text and images", where,
        json.encode(json.is_object(part) and part.type or json.null))
    end
  end
  return table.concat(parts)
end

--- Copies a prompt, with `change` applied to the content of each message.
local function rewritten(prompt, change)
  if type(prompt) == "string" then
    return change(prompt, "user")
  end
  local messages = json.array()
  for i, message in ipairs(prompt) do
    messages[i] = json.object()
    for _, key in ipairs(json.keys(message)) do
      messages[i][key] = message[key]
    end
    if type(message.content) == "string" or json.is_array(message.content) then
      messages[i].content = change(message.content, message.role)
    end
  end
  return messages
end

--- Whether any text of a prompt holds `part`.
local function holds(prompt, part)
  local is_found = false
  rewritten(prompt, function(text) is_found = is_found or text:find(part, 1, true) ~= nil end)
  return is_found
end

---@private
function Reader:warn_once(where, text)
  if not self.has_warned then
    self.has_warned = true
    terminal.warn(("%s: %s"):format(where, text))
  end
end

--- The marker for a prompt's image. Qwen's templates can number them.
---@private
function Reader:marker_for(number)
  local is_numbered = (self.options.template_args or {}).add_vision_id
  return (is_numbered and ("Picture %d: "):format(number) or "") .. self.marker
end

--- Gives the images to the first message of the user, as TRL does, unless it has their markers.
---@private
function Reader:lead_with(prompt, count)
  local markers, is_marked = {}, holds(prompt, self.marker)
  for number = 1, count do
    markers[number] = self:marker_for(number)
  end
  return rewritten(prompt, function(text, role)
    if role == "user" and not is_marked then
      is_marked, text = true, table.concat(markers) .. text
    end
    return text
  end)
end

--- A prompt whose text marks where its images go, and those images if there are any.
---@generic Prompt: string|table[]
---@param prompt Prompt
---@param row table
---@param where string The row's place, which begins with its file: paths start from there.
---@return Prompt, rille.Image[]?
function Reader:mark(prompt, row, where)
  if not self.processor then
    local given = row.images or row.image or ""
    if given ~= json.null and given ~= "" and (type(given) ~= "table" or next(given)) then
      self:warn_once(where, "the model reads only text, so it is shown no images")
    end
    return prompt
  elseif #listed_in(row, where, "videos", "video") > 0 then
    errors.fail("%s: the row has a video; rille reads text and images", where)
  end
  local listed, taken, sources = listed_in(row, where, "images", "image"), 0, {}
  local function take(source)
    taken = taken + (source == nil and 1 or 0)
    sources[#sources + 1] = source or listed[taken] or false
    return self:marker_for(#sources)
  end
  prompt = rewritten(prompt, function(content, role)
    return text_of(content, take, #listed > 0 and role ~= "assistant", where)
  end)
  if #sources + #listed == 0 and holds(prompt, PLACEHOLDER) then
    self:warn_once(where, '<image> is left as text, since no column "image" or "images" gives one')
  elseif #sources == 0 then
    prompt, sources = self:lead_with(prompt, #listed), listed
  elseif taken ~= #listed and (taken > 0 or #listed ~= #sources) then
    errors.fail("%s: the prompt has places for %s, but the row has %d", where,
      plural(taken, "image"), #listed)
  end
  local images = {}
  for i, source in ipairs(sources) do
    images[i] = self.processor:open(source, where:match("^(.*)/") or ".", where, self.options)
  end
  return prompt, #images > 0 and images or nil
end

--- A reply whose messages are plain text, as `mark` leaves a prompt's.
---@param reply string|table[]
---@return string|table[]
function Reader:plain(reply)
  local function refuse()
    errors.fail("a reply has an image; only prompts can")
  end
  return self.processor
    and rewritten(reply, function(content) return text_of(content, refuse, false, "a reply") end)
    or reply
end

--- Repeats each lone image token in `ids` for its image's cells, and adds the images to `placed`.
local function expand(ids, mask, before, images, placed)
  local token, longer, longer_mask, at = images[1].token, json.array(), mask and {}, 1
  while ids[at] do
    local run, count = 1, 1
    if ids[at] == token then
      while ids[at + run] == token do
        run = run + 1
      end
      local image = images[#placed + 1] or error("more image tokens than the row has images", 0)
      count = image.rows * image.columns
      if run ~= 1 and run ~= count then
        error(("%d tokens for an image that takes %d at these --min-pixels and --max-pixels")
          :format(run, count), 0)
      end
      placed[#placed + 1] = { first = before + #longer }
      for key, value in pairs(image) do
        placed[#placed][key] = value
      end
    end
    for _ = 1, count do
      longer[#longer + 1] = ids[at]
      if mask then
        longer_mask[#longer] = ids[at] == token and 0 or mask[at]
      end
    end
    at = at + run
  end
  return longer, longer_mask
end

--- Gives a prompt or a sample its `images`, and their tokens.
---@generic T: table
---@param holder T With `prompt_ids`; and `ids` with a `mask`, if later turns have images.
---@param images? rille.Image[]
---@param where string
---@param is_partial? boolean It may end before the last images.
---@return T holder
function Reader.place(holder, images, where, is_partial)
  if not images then
    return holder
  elseif not json.is_array(holder.prompt_ids) then
    errors.fail("%s: the prompt must be a list of token ids", where)
  end
  local placed = {}
  local ok, problem = pcall(function()
    holder.prompt_ids = expand(holder.prompt_ids, nil, 0, images, placed)
    if holder.mask then
      holder.ids, holder.mask = expand(holder.ids, holder.mask, #holder.prompt_ids, images, placed)
    end
  end)
  if not ok then
    errors.fail("%s: the prompt has %s", where, problem)
  elseif #placed < #images and not is_partial then
    errors.fail("%s: the prompt has tokens for %s, but the row has %d", where,
      plural(#placed, "image"), #images)
  end
  holder.images = #placed > 0 and placed or nil
  return holder
end

--- The paths of a sample's images, for a line of output. Absent unless each has one.
---@param images? rille.Image[]
---@return string[]?
function Reader.paths(images)
  local paths = {}
  for i, image in ipairs(images or {}) do
    if not image.path then
      return nil
    end
    paths[i] = require("rille.fs").absolute(image.path)
  end
  return images and paths
end

return Reader
