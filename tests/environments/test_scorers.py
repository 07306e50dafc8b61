"""The ready scorers judge as a person would."""
# ruff: noqa: RUF001

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waystate.environments.tools import scorers


def misjudged(scorer, wanted, right, wrong, *more):
    return [answer for answer in right + wrong if scorer(answer, wanted, *more) != (answer in right)]


@pytest.mark.parametrize(
    ("wanted", "right", "wrong"),
    [
        (
            "Paris",
            ["“Paris”.", "**Paris.**", "‘paris’", "«Paris»", "Pa\u00adris", "ＰＡＲＩＳ"],
            ["Paris?", ""],
        ),
        ("it's", ["It’s"], ["its"]),
        ("北京", ["北京。", "「北京」"], ["北京市"]),
        ("A*", ["a*", "**A***"], ["A"]),
        ("5", ["5.0", "5.00", "$5$", r"\boxed{5}"], ["5.000", "-5", "–5", ".5", "5'", "05"]),
        ("-5", ["–5", "−5"], ["5"]),
        ("1000", ["1,000"], ["1,00", "1.000"]),
        ("3.10", ["3.10"], ["3.1"]),
        ("102", [], ["10²"]),
        ("...", ["..."], [""]),
    ],
)
def test_exact(wanted, right, wrong):
    assert not misjudged(scorers.exact, wanted, right, wrong)


@pytest.mark.parametrize(
    ("wanted", "right", "wrong"),
    [
        ("5", ["- 5", "$5", "USD5", "5.0 kg", "答案是5个", "is—5", "_5_", "5%", "5, or so", "-5 and 5"], []),
        ("5", [], ["-5", "is –5", "-$5", "是-5", "1/5", "5/8", ".5", "3:5", "5,000", "A5", "2^5", "5²"]),
        ("-5", ["It is −5.", "是-5度"], ["3-5", "-50", "5"]),
        ("2024", ["on 12/05/2024", "2024-01-05", "2024/01/05"], ["1/2024"]),
        ("7250", ["$7,250."], ["17,250"]),
        ("C", ["It is C.", "(C)", "C/D", "用C语言"], ["C++", "C#", "C++17", "C+", "C_1", "Cat"]),
        ("C++", ["in C++.", "C++17"], ["C", "C+++"]),
        ("A*", ["A* search"], ["A search"]),
        ("北京", ["首都是北京。", "北京是首都"], ["南京"]),
        ("五", ["答案是五个"], ["十五", "五十"]),
        ("서울", ["수도는 서울입니다"], []),
        ("राम", ["वह राम है"], ["रामायण"]),
        ("cafe", ["a cafe"], ["cafe\u0301"]),
        ("O'Brien", ["It’s O’Brien’s."], ["Brien"]),
        ("can", ["I can."], ["I can’t."]),
        ("\u200b", [], ["anything"]),
    ],
)
def test_contains(wanted, right, wrong):
    assert not misjudged(scorers.contains, wanted, right, wrong)


@pytest.mark.parametrize(
    ("wanted", "right", "wrong"),
    [
        (
            "1000000",
            ["1,000,000", "1 million", "10^6", "10⁶", "100万", "10,00,000", "1.000.000"],
            ["1000001"],
        ),
        ("1234567.89", ["1.234.567,89", "1'234'567.89"], ["1234567.88"]),
        ("12345678901234567890", ["12345678901234567890"], ["12345678901234567891"]),
        ("5", ["- 5", "is—5", "5 m²", "5 m^2", r"5\text{ cm}^{3}", "5 t of CO2", "x_1=5", "so...5", "٥"], []),
        ("5", [], ["–5", "是-5", "3-5", "1,5", "4:5", "√5", r"\sqrt{5}", r"5\pi", "x/5", "5 million", "2^5"]),
        ("-5", ["–5", "−5", "-$5", "$-5$", "$-5", "-USD 5", "温度是-5度", r"\boxed{- 5}"], ["3-5", "5"]),
        ("2", ["4/2", r"\boxed{2}, as 1+1 in base 10"], ["1/2", "1 / 2", "½", r"\frac{\pi}{2}", "1.1.2"]),
        ("0.5", ["1/2", "½", r"\frac{1}{2}", r"\dfrac12", ".5", "0,5", "5e-1"], ["1/0", "-1/2"]),
        ("-1.5", ["-1 1/2", "−1½", r"-\frac{3}{2}", r"\frac{-3}{2}", r"-1\frac{1}{2}"], ["1½"]),
        ("1/3", ["0.3333333", "2/6"], ["0.333"]),
        ("0.3", ["0.30000000000000004"], []),
        ("0", ["0", "-0.0"], ["0.001", "0/0", "none"]),
        ("7250", ["7{,}250", r"7,\!250", r"7\,250", "7\u202f250", r"\$7,250", r"7.25 \times 10^{3}"], []),
        ("250", ["In 2020 250", "7\n250"], ["7{,}250", "7 250", "7万250"]),
        ("100", ["USD100", "100USD", "Rs.100", "答案是100。", "100%", "**100**"], ["A100", "1e" + "9" * 30]),
    ],
)
def test_number(wanted, right, wrong):
    assert not misjudged(scorers.number, wanted, right, wrong, 1e-6)


def test_a_tolerance_that_is_asked_for_holds_for_whole_numbers_too():
    assert not misjudged(scorers.number, "1000", ["1010", "990"], ["1011"], 0.01)


def none_is_right(answer):
    return not (
        scorers.exact(answer, "86") or scorers.contains(answer, "86") or scorers.number(answer, "86", 1e-6)
    )


PIECES = [*"01 .,'-+/:^e{}()$½²万\n\ud800\0", r"\frac", r"\boxed{", r"\sqrt", "10^", "999", " million", "٣"]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_no_answer_makes_a_scorer_raise(answer):
    assert none_is_right(answer)


@pytest.mark.parametrize("piece", ["9", "1,", "\u0301\u0323", '"', r"\boxed{", r"\sqrt{", "1/"], ids=ascii)
def test_the_longest_answer_is_scored(piece):
    assert none_is_right(piece * (1_000_000 // len(piece)))
