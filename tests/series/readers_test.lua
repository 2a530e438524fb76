local csv = require("rille.series.csv")
local lu = require("luaunit")
local npy = require("rille.series.npy")
local stamps = require("rille.series.stamps")
local support = require("tests.support")
local ts = require("rille.series.ts")
local tsf = require("rille.series.tsf")
local T = {}

-- NaN equals nothing, so missing values are compared as -99.
local function shown(values)
  return values:where(values:isfinite(), -99):to_table()
end

local function refuses(reader, cases)
  for text, part in pairs(cases) do
    support.raises(part, reader.read, support.temp_file(".data", text))
  end
end

function T.test_ts_with_comments_any_case_gaps_and_ragged_channels()
  local cases = ts.read(support.temp_file(".ts", "\xEF\xBB\xBF% caf\xE9\r\n# two\r\nstray words\r\n"
    .. "@CLASSLABEL True A b\r\n@colour red\r\n@dimension 2\r\n@seriesLength 9\r\n\r\n@Data\r\n"
    .. " 1, -2.5e1 ,? : nAn,+.5 : a \r\n\r\n7::B"))
  lu.assertEquals({ shown(cases[1].values), cases[1].lengths, cases[1].label },
    { { { 1, -99 }, { -25, 0.5 }, { -99, -99 } }, { 3, 2 }, "a" })
  lu.assertEquals({ shown(cases[2].values), cases[2].label }, { { { 7, -99 } }, "B" })
end

function T.test_ts_with_stamps_and_targets()
  local case = ts.read(support.temp_file(".ts", "@timeStamps true\n@targetLabel true\n@data\n"
    .. "(2007-01-01 00:00:00, 1) , (2007-01-01 00:01:00,?):(1/22/2007,3):2.5\n"))[1]
  lu.assertEquals({ shown(case.values), case.target }, { { { 1, 3 }, { -99, -99 } }, 2.5 })
  lu.assertNil(ts.read(support.temp_file(".ts", "@classLabel false\n@data\n1,2:3,4"))[1].label)
end

function T.test_ts_errors_name_the_line_and_cause()
  local stamped = "@timestamps true\n@classlabel true a\n@data\n"
  refuses(ts, { [""] = "is empty", ["@missing true\n"] = "no line @data", ["@data\n"] = "no cases",
    ["@data 1\n"] = ":1: @data takes no value", ["@missing yes\n"] = ":1: @missing must be true or",
    ["@classLabel true\n"] = "followed by the labels", ["@dimensions 0\n"] = "integer above 0",
    ["@data\n1:2\n3\n"] = ":3: the case has 1 channel,",
      ["@data\n1,x\n"] = ':2: "x" is not a number',
    ["@data\n0x10\n"] = "not a number", ["@data\n1e39\n"] = "fits f32",
    ["@data\n1,2,\n"] = "a comma has no value", ["@univariate true\n@data\n1:2\n"] = "@univariate",
    ["@equalLength true\n@data\n1,2\n1\n"] = ":4: channel 1 has 1 value,",
    ["@classLabel true a\n@data\n1,2\n"] = "no label", ["@data\n1\0"] = "not text in UTF-8",
    [stamped .. "(1,2:a\n"] = "not closed", [stamped .. "(1):a\n"] = "has no comma",
    [stamped .. "(1,2),:a\n"] = "ends with a comma", [stamped .. "(1,2):b\n"] = "not among",
    [stamped .. "(1,2),(2007-01-01,3):a\n"] = "use one kind" })
end

function T.test_tsf_series_become_variables()
  local header = "# caf\xE9\n@relation R\n@attribute name string\n@attribute start date\n@data\n"
  local found = tsf.read(support.temp_file(".tsf",
    header .. "T1:1996-03-18 00-00-00:1,2,3\r\nT2:1996-03-18 00-00-00:4,?,6\r\n"))
  lu.assertEquals({ found.names, shown(found.values) },
    { { "T1", "T2" }, { { 1, 4 }, { 2, -99 }, { 3, 6 } } })
  refuses(tsf, { [header] = "no series", [header .. "T1:1,2\n"] = ":6: the series has 1 attribute,",
    [header .. "a:b:1,2\nc:d:1\n"] = "equally long", ["T1:1\n"] = "before the line @data" })
end

local function array(descr, order, shape, bytes)
  local header = ("{'descr': '%s', 'fortran_order': %s, 'shape': %s, }\n"):format(descr, order,
    shape)
  return "\x93NUMPY\1\0" .. string.pack("<s2", header) .. bytes
end

function T.test_npy_in_each_order_and_type()
  for _, text in ipairs({ array("<f8", "False", "(2, 2)", string.pack("<dddd", 1, 2, -3, 4)),
    array(">f4", "True", "(2, 2)", string.pack(">ffff", 1, -3, 2, 4)),
    array("<i8", "False", "(2L, 2L)", string.pack("<i8i8i8i8", 1, 2, -3, 4)) }) do
    lu.assertEquals(shown(npy.read(support.temp_file(".npy", text)).values),
      { { 1, 2 }, { -3, 4 } })
  end
  lu.assertEquals(shown(npy.read(support.temp_file(".npy",
    array("|b1", "False", "(2,)", "\1\0"))).values), { { 1 }, { 0 } })
  lu.assertEquals(shown(npy.read(support.temp_file(".npy",
    array("<u8", "False", "(2,)", string.pack("<I8I8", 1 << 63, -1)))).values),
    { { 2.0 ^ 63 }, { 2.0 ^ 64 } })
  refuses(npy, { ["1,2\n"] = "not a .npy", [array("|O", "False", "(1,)", "x")] = "floats, integers",
    [array("<f4", "False", "(2, 2)", "1234")] = "has 4 bytes of values",
    [array("<f4", "False", "(1, 1, 1)", "1234")] = "one or two axes",
    [array("<f4", "False", "(99999999999, 99999999999)", "")] = "limit" })
end

function T.test_csv_as_people_save_it()
  for _, text in ipairs({
    "date,a,b\n2020-01-31,1.5,2\n2020-02-01,,-3\n",
    "Time (s),a,b\n0.1,15.0e-1,2\n0.2,,-3\n", "a,b\n1.5,20.0E-01\n,-3\n",
    "\xEF\xBB\xBFDate ; a ; b\r\n\r\n31.01.2020;1,5;2\r\n;;\r\n01.02.2020;NA;-3\r\n",
    'sep=|\nMeter 7\n"when"|"a"|"b"|\n"1/31/2020 1:00 PM"|"1.5"|2|\n2/1/2020 1:00 PM|#N/A|-3|',
    "# Saved: 2022-10-20\n,,\na,b,time\n1.5,2,10\na,b,time\nNaN,-3e0,20\n",
    "a,b\r1.5,2\r,-3\r", 'a,"my\nremark",b\n1.5,"one\n\ntwo",2\n,,-3\n',
    'Meter 7\n"Time\n(s)";a;b\n1;1,5;2\n2;;-3\n',
    "a,remark,b\n1.5,,2\n,fine,-3\n", ",a,b\n0,1.5,2\n1,?,-3\n", "a\tb\n1.5\t2\n\t-3\n\n",
  }) do
    local found = csv.read(support.temp_file(".csv", text))
    lu.assertEquals({ found.names, shown(found.values) },
      { { "a", "b" }, { { 1.5, 2 }, { -99, -3 } } }, text)
  end
end

function T.test_csv_that_could_be_misread_is_refused()
  refuses(csv, { [""] = "is empty", ["a,b\n"] = "no rows",
    ["1,2\n3,4\n"] = ":1: the values have no",
    ["2020-01-01,2\n2020-01-02,4\n"] = "no header", ["a,A\n1,2\n"] = "two columns",
    ["a,b\n1,2\n1,5,2\n"] = ":3: the row has 3 cells", ["a,b\n1,2\n3\n"] = "has 1 cell,",
    ["a;b\n1,234;2\n"] = "may mark thousands", ["a;b\n1,5;2.500\n"] = "has a point",
    ["a,b\n1,2\n3,5%\n"] = ':3: "5%" in the column "b"', ["a\n1\n\n2\n"] = ":3: the row is empty",
    ["date,a\n2020-01-02,1\n2020-01-01,2\n"] = "oldest first",
    ["date,a\n13/01/2020 01:00,1\n13/01/2020 00:00,2\n"] = "oldest first",
    ["date,a\n2020-01-01,1\n2020-01-02,1\nTotal,2\n"] = ':4: "Total" is not a time',
    ["a,b\n1,#DIV/0!\n2,3\n"] = "#DIV/0!", ["a,b\n1,inf\n2,3\n"] = ':2: "inf" in the column',
    ["a;b\n1;1.234.567\n"] = '"1.234.567" in the column "b"',
    ['a,b\n1,"2\n3,4\n'] = ":2: a quote opens", ["a\0,\0b\0"] = "not text in UTF-8" })
end

function T.test_stamps_go_on_over_a_leap_day()
  lu.assertEquals(stamps.following({ "2020-02-28 00:00:00", "2020-02-28 12:00:00" }, 3),
    { "2020-02-29 00:00:00", "2020-02-29 12:00:00", "2020-03-01 00:00:00" })
  lu.assertEquals(stamps.following({ "0.5", "1" }, 2), { "1.5", "2" })
  lu.assertEquals(stamps.following({ "2020-01-31T22:00+02:00", "2020-01-31T23:00+02:00" }, 1),
    { "2020-02-01T00:00+02:00" })
  lu.assertNil(stamps.following({ "20200130", "20200131" }, 1))
  lu.assertNil(stamps.following({ "2020-01-01", "2020-02-01" }, 2))
end

function T.test_gaps_are_filled_linearly_and_held_at_the_ends()
  lu.assertEquals(require("rille.series").interpolate({ 0 / 0, 1, 0 / 0, 0 / 0, 4, 0 / 0 }),
    { 1, 1, 2, 3, 4, 4 })
end

return T
