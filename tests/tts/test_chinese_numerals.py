import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.tts.chinese_numerals import number
from quickturn.tts.normalise import is_chinese, normalise

quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)

READINGS = """
¥1,280 一千二百八十元 | ¥49.95元 四十九元九角五分 | ￥3.05 三元零五分 | $49.95 四十九点九五美元
100€ 一百欧元 | ¥3.5万 三点五万元 | ¥2 两元 | 99元/月 九十九元每月 | 电话费200元 电话费二百元
2024-03-05 二零二四年三月五日 | 2024年03月5日 二零二四年三月五日 | 1000年前 一千年前
2020-2024年 二零二零到二零二四年 | 3月1日-5日 三月一日到五日 | 14:30 十四点三十分
2:05 两点零五分 | 9:00-18:00 九点到十八点 | 比分3:2 比分三比二 | 3/4 四分之三 | ½ 二分之一
12.5% 百分之十二点五 | 5-10% 百分之五到百分之十 | -7℃ 零下七摄氏度 | 3-5天 三到五天
120km/h 一百二十公里每小时 | 2kg 两公斤 | 1+1=2 一加一等于二 | 版本1.2.3 版本一点二点三
2个 两个 | 第2个 第二个 | 2月2号 二月二号 | 12个 十二个 | 2年级 二年级 | 2個 两個
13800138000 幺三八、零零幺三、八零零零 | 请拨打10086 请拨打幺零零八六 | 尾号1234 尾号一二三四
#A-10293 #A一零二九三 | 302室 三零二室 | 007 零零七 | １２３ 一百二十三 | 10010 一万零一十
1234567元 一百二十三万四千五百六十七元 | 22000 两万两千 | 见a.cn/b 见a点cn斜杠b
截止日期是3/4 截止日期是三月四日 | 3/4的人 四分之三的人 | 周一-周五 周一到周五 | 比分3-1 比分三比一
东路116-2号 东路一百一十六杠二号 | 2小时-3小时 两小时到三小时 | 2-3天 两到三天 | 90后 九零后
010-67012402,010-67013036 零幺零、六七零幺、二四零二,零幺零、六七零幺、三零三六 | 101国道 一零一国道
≥18岁 大于等于十八岁 | ¥-20.50 负二十元五角 | 5mg/kg 五毫克每公斤 | 100kPa 一百千帕 | 3pm 下午三点
第II期 第二期 | Ⅰ型 一型 | 2018世界杯 二零一八世界杯 | 2018人 两千零一十八人 | 1000+ 一千多
以10-6取得胜利 以十比六取得胜利 | 11:00-14:00,17:00-20:00 十一点到十四点,十七点到二十点
"""


@pytest.mark.parametrize(("written", "read"), re.findall(r"([^\s|]+) ([^\s|]+)", READINGS))
def test_it_is_read_as_a_person_would(written, read):
    assert normalise(written, "zh") == read


def test_an_english_sentence_keeps_its_english_numbers_in_a_chinese_voice():
    assert normalise("It costs only $5.", "zh") == "It costs only 5 dollars."
    assert normalise("iPhone 15", "zh") == "iPhone 十五"


@pytest.mark.parametrize(
    ("text", "chinese"),
    [
        ("这个 size 有 XL 吗", True),
        ("See you soon", False),
        ("東京です", False),
        ("OK 42", None),
        ("他对我说了一句ありがとう", True),
    ],
)
def test_the_script_tells_which_voice_suits(text, chinese):
    assert is_chinese(text) is chinese


def value(words):
    for name, size in ("亿", 10**8), ("万", 10**4), ("千", 1000), ("百", 100), ("十", 10):
        high, found, low = words.partition(name)
        if found:
            return (value(high) or 1) * size + value(low)
    return "零一二三四五六七八九".index(words.replace("两", "二")[-1:])


@quick
@given(st.text("00000123459", min_size=1, max_size=16))
def test_a_number_keeps_its_value(digits):
    words = number(digits)
    assert value(words) == int(digits)
    assert "零零" not in words and (words == "零" or not words.endswith("零"))


@quick
@given(st.lists(st.sampled_from([*"0129.,:/-+%¥$ 年月个万A℃第", "2024", "138", "kg", "电话"])))
def test_no_digit_is_left_for_the_voice(parts):
    assert not re.search("[0-9]", normalise("好" + "".join(parts), "zh"))


@pytest.mark.parametrize("unit", ["1", "1,", "1-", "1 ", "1.", "¥1", "电话1", "-"])
def test_hostile_text_takes_linear_time(unit):
    started = time.process_time()
    normalise("好1" + unit * (10_000 // len(unit)), "zh")
    assert time.process_time() - started < 2
