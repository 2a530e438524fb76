local cases = require("tests.support.math_cases")
local lu = require("luaunit")
local maths = require("rille.rewards.math")
local support = require("tests.support")
local T = {}

local function grade(completion, answer)
  return maths.matches(maths.final(completion), (assert(maths.reference(answer), answer)))
end

-- Each line is "given == wanted" or "given =/= wanted". Fails with all the lines that do not hold.
local function check(lines, judge)
  local wrong = {}
  for line in lines:gmatch("%S[^\n]*") do
    local given, sign, wanted = line:match("^(.-) +(=/?=) +(.*)$")
    wrong[#wrong + 1] = (judge or maths.equivalent)(given, wanted) ~= (sign == "==") and line or nil
  end
  lu.assertEquals(wrong, {})
end

function T.test_numbers()
  check([[
    \frac12 == 0.5
    \frac 1{23} =/= \frac{12}3
    -\dfrac{6}{4} == -1\frac{1}{2}
    2 1/3 == 7/3
    0.\overline{3} == \frac13
    1.1\overline{6} == 7/6
    0.333333 == \frac13
    0.3333 =/= \frac13
    0.333334 =/= \frac13
    1.41421356 == \sqrt2
    0.0000001 =/= 0.0000002
    0.000000 =/= 10^{-9}
    1{,}234{,}567 == 1234567
    1,\! 000 == 10^3
    2.5e-3 == 1/400
    2e-1 == 2 \cdot e - 1
    007 == 7
    1 2 =/= 2
    2^{100} == 1267650600228229401496703205376
    2^{100} + 1 =/= 1267650600228229401496703205376
    2147483634 =/= 5
    4^{2000} == 2^{4000}
    4^{2000} =/= 2^{4001}
    2^{-2000} =/= 0
    \binom{10}{3} == 5!
    5!! =/= 120
    \frac{1}{0} =/= \frac{2}{0}
    \infty == +∞
    \infty =/= -\infty
    10^{400} =/= \infty
    101_2 =/= 101_3
    3:4 == 0.75
    4:30 \text{ p.m.} == \text{4:30 PM}
    4:30 \text{ p.m.} =/= 4:30 \text{ a.m.}]])
end

function T.test_roots_functions_and_complex_numbers()
  check([[
    \sqrt{3+2\sqrt2} == 1 + √2
    2*sqrt(3) == \sqrt{12}
    \sqrt[3]{-8} == -2
    \sqrt{-4} == 2i
    \sqrt{10^{10}+1} =/= 10^5
    \frac{1}{1+i} == \frac12 - \frac{i}{2}
    (1+i)^8 == 16
    e^{i\pi} + 1 == 0
    |3+4i| == 5
    \sin 30^\circ == 0.5
    \cos\frac{\pi}{2} == 0
    \tan^{-1} 1 == \pi/4
    \log_2 8 == \log 1000
    \ln 4 == 2\ln 2
    \lfloor 7/2 \rfloor == 3
    10^{20}\pi - 10^{20}\pi + 3 =/= 7]])
end

function T.test_percentages_and_units()
  check([[
    12.5\% == \frac18
    33\frac13\% == 1/3
    -5 percent == -5
    0.5\% =/= 50\%
    0.5 =/= 50
    60^{\circ} == \frac{\pi}{3}
    60\% =/= 60°
    20°C == 20
    \$1,200.50 == 1200.5 dollars
    150 \text{ cm} == 1.5 \text{ m}
    5 \text{ cm} =/= 5 \text{ m}
    5 \text{ cm}^2 =/= 5 \text{ cm}
    5 cm² == 5 \text{ square centimeters}
    5 \text{ kg} =/= 5 \text{ hours}
    60 \text{ km/h} == 60
    60 \text{ miles per hour} == 60
    60 miles per hour == 60
    3 \text{ red apples} == 3
    2.5 \text{ million dollars} == 2500000
    5 \text{ squared} =/= 5
    5 \text{ or } 6 =/= 5
    5 \text{ or more} =/= 5
    5m =/= 5]])
end

function T.test_expressions_and_equations()
  check([[
    (x+1)^2 == x^2 + 2x + 1
    (x+1)^2 =/= x^2 + 1
    \frac{x^2-1}{x-1} == 1 + x
    x^2\frac{1}{3} == \frac{x^2}{3}
    abc == c b a
    a - b =/= b - a
    a_1 + a_2 =/= 2a_1
    R =/= r
    \sqrt{x^2} == |x|
    |x| =/= x
    |x - y| =/= x - y
    |x - y| =/= y - x
    |xy| =/= xy
    \sqrt{xy} == \sqrt{x}\sqrt{y}
    \sin^2\theta + \cos^2\theta == 1
    2\sin x\cos x == \sin 2x
    \frac{(n+1)!}{n!} == n + 1
    n! =/= n
    \binom{n}{2} == n(n-1)/2
    2^{n+1} == 2 \cdot 2^n
    f(x) = 3x == 3x
    y = 2x + 3 == 4x - 2y + 6 = 0
    y = 2x + 3 =/= y = 2x - 3
    x = 5 =/= y = 5
    x = \frac{10}{2} = 5 == 5
    \frac13 \approx 0.33 == 1/3
    2 + 3 = 5 == 5
    7 = 5 =/= 5
    0 =/= x + y - 1 = 0
    x^2 + 1 = 0 =/= 0
    x = x =/= y = 2x
    2x > 4 == 2 < x
    -x > 2 =/= x > -2]])
end

function T.test_structures()
  check([[
    (1,234) == (1, 234)
    (1, 2) =/= (2, 1)
    (x, y) = (1, 2) == (1, 2)
    x = 1, y = 2 == (1, 2)
    x = 1, y = 2 =/= x = 2, y = 1
    (1,2), (3,4) == \{(3,4), (1,2)\}
    (\pm 3, 0) == (3,0), (-3,0)
    2, 1, 1 == 1, 1, 2
    1, 1, 2 =/= 1, 2, 2
    \frac{1 \pm \sqrt5}{2} == \frac{1-\sqrt5}{2}, \frac{1+\sqrt5}{2}
    x = 2 \text{ or } x = -3 == -3, 2
    1, 2, \text{ and } 3 == \{3, 2, 1\}
    1, 2 =/= 1, 2, 3
    \{\} == \varnothing
    \{7\} == 7
    -2 \le x \le 7 == x \in [-2,7]
    7 \ge x > -2 == (-2, 7]
    x > 2 == x \in (2, \infty)
    x < 2 \text{ or } x > 3 == (-\infty, 2) \cup (3, \infty)
    x \ne 1 == (-\infty, 1) \cup (1, \infty)
    \{x \mid x \geq 0\} == [0, \infty)
    \mathbb{R} == (-\infty, \infty)
    \frac15\begin{pmatrix} 1 \\ -2 \end{pmatrix} == \begin{bmatrix} 0.2 \\ -0.4 \\ \end{bmatrix}
    \langle 1, 2 \rangle == \begin{pmatrix} 1 \\ 2 \end{pmatrix}
    \left(\begin{array}{cc}1&2\\3&4\end{array}\right) == \begin{pmatrix}1&2\\3&4\end{pmatrix}
    \begin{pmatrix}1&3\\2&4\end{pmatrix} =/= \begin{pmatrix}1&2\\3&4\end{pmatrix}
    \begin{pmatrix}1&2&3&4\end{pmatrix} =/= \begin{pmatrix}1&2\\3&4\end{pmatrix}]])
end

function T.test_words()
  check([[
    \textbf{Odd} == odd
    east =/= seat
    Yes == yes
    \text{no solution} == No solution.
    \textbf{(C) } 12 == \text{(C)}
    (C) or (D) =/= C
    \int_0^1 f == \int_0^1  f]])
end

function T.test_the_final_answer_is_found()
  check([[
    \boxed{3} is wrong, so \boxed{\frac{1}{2}}. That took 4 steps. == 0.5
    \boxed{3} is wrong, so \boxed{4} =/= 3
    \boxed{3}, no: \boxed{3 =/= 3
    It is 3, so \boxed{} =/= 3
    $\boxed{1}$ and $\boxed{-2}$ == -2, 1
    \boxed{1} or \boxed{2} =/= 2
    \boxed{2}, \boxed{2} == 2
    $\boxed 5$ == 5
    \fbox{5} == 5
    The answer is $\sqrt{8}$. We checked it 2 times. == 2\sqrt2
    The answer is 42 because 6 times 7 is so. == 42
    The answer is 5 or 6. =/= 6
    The answer is not 5. =/= 5
    **Answer:** 1/2 == 0.5
    The answer is **12**. == 12
    <think>9</think><answer> x^2 </answer> == x \cdot x
    We get $x = 2$, and so $\frac{\pi}{2}$. == \pi/2
    We get $x = 2$, so she has 18 eggs. == 18
    She pays $5 and then $18. == 18
    She has 18 eggs. == 18
    Therefore 18 == 18
    The share is 25%. == 1/4
    The share is 1/3. == \frac13
    2\sqrt{3} == \sqrt{12}
    It is \sqrt{2} =/= 2
    Half of 10 is \frac{10}{2} == 5
    18 == It is 9 * 2. #### 18]], grade)
  lu.assertTrue(grade("#### 42\n" .. ("More prose. "):rep(40), "42"))
  lu.assertTrue(grade("#### Step one\nSo it is 42.", "42"))
end

-- Each of these would take minutes or all memory if it were worked out.
function T.test_work_is_bounded()
  local started = os.clock()
  for _, box in ipairs({ "5^{5^{5^{5^5}}}", "(10^{9})!", "\\binom{10^9}{10^8}", "1e999999999999",
    ("("):rep(400) .. "7" .. (")"):rep(399), ("-"):rep(999) .. "7", ("2^"):rep(400) .. "2",
    ("\\text{"):rep(140) .. ("}"):rep(140), ("(\\pm1,\\{"):rep(25) .. "1" .. ("\\})"):rep(25),
    ("1\\frac{"):rep(70) .. "x" .. ("}{2}"):rep(70), ("2999!+"):rep(160) .. "1", ("x"):rep(999),
    ("7+0"):rep(50000), "\255\0\\" }) do
    lu.assertFalse(grade("\\boxed{" .. box .. "}", "7"), box)
  end
  for piece in ([[\boxed{|{|$| |a|1|#|\|answer: |1,|*|\frac{]]):gmatch("[^|]+") do
    lu.assertFalse(grade(piece:rep(20000), "7"), piece)
  end
  lu.assertTrue(os.clock() - started < 5)
end

local PIECES = [[1 0 25 .5 x i ( ) [ ] { } \{ \} , = < \ne + - \pm / ^ _ ! | : \% ° \frac \sqrt \log
  \sin \infty \cup \text{cm} \emptyset \begin{pmatrix} \end{pmatrix} & \\ \overline 1 2 x y = ,]]

function T.test_no_jumble_of_tokens_raises()
  local pieces, stream = {}, rille.random.stream(1)
  for piece in PIECES:gmatch("%S+") do
    pieces[#pieces + 1] = piece
  end
  local last, understood = "1", 0
  for _ = 1, 5000 do
    local words = {}
    for i = 1, stream:integer(1, 6) do
      words[i] = pieces[stream:integer(1, #pieces)]
    end
    local text = table.concat(words, " ")
    if (maths.final(text) or {}).tree then
      lu.assertIsBoolean(maths.equivalent(text, last))
      last, understood = text, understood + 1
    end
  end
  lu.assertTrue(understood > 100)
end

function T.test_reference_solutions_earn_their_answers()
  for _, row in ipairs(cases.rows(support.real_data("math500/test.jsonl"))) do
    lu.assertTrue(grade(row.solution, row.answer), row.answer)
  end
  for _, row in ipairs(cases.rows(support.real_data("gsm8k/test.jsonl"))) do
    lu.assertTrue(grade(row.answer, (row.answer:match("#### (.*)$"):gsub(",", ""))), row.answer)
  end
end

function T.test_rewritings_and_near_misses()
  for _, case in ipairs(cases.make(support.real_data("math500/test.jsonl"))) do
    lu.assertEquals(grade(case.completion, case.answer), case.is_right, case.completion)
  end
end

function T.test_rarer_spellings()
  check([[
    \boxed{{1 \over 2}} == 0.5
    \boxed{{(1,2) \over 2}} =/= 0.5
    \boxed{2½} == 2.5
    \boxed{x⁴} == x^4
    \boxed{1 000 000} == 10^6
    \boxed{2 100/101} == 302/101
    \boxed{\approx 3.5} == 7/2
    $\boxed5$ == 5
    \boxed{\textbf{(B)}\ 12} == 12
    \boxed{\textbf{(B)}\ 12} == B
    \boxed{\textbf{(B)}\ 12} =/= 13
    \boxed{BAC} =/= ABC
    \boxed{BA} == AB
    \boxed{BA} =/= \text{AB}
    \boxed{\text{ABC}} == ABC
    The answer is 72 (48 + 24). == 72]], grade)
end

return T
