from support import A, S, T, U, calling

from hfload.chat.request import read_conversation

ARGUMENTS = {"city": "Oslo"}


def test_a_plain_chat_is_read_as_any_other_is():
    messages = [S("s"), U("q"), calling(ARGUMENTS), T("sunny"), A("r")]
    plain = read_conversation(messages)
    unusual = read_conversation([messages[0] | {"name": None}, *messages[1:]])
    assert plain.plain
    assert not unusual.plain
    assert plain.messages == messages
    assert unusual.messages == messages
    assert {"s", "q", "city", "Oslo", "weather", "sunny", "r"} <= set(plain.strings)


def test_an_unusual_order_is_not_plain():
    assert not read_conversation([U("q"), U("again")]).plain
    assert not read_conversation([U("q"), A("r"), S("late")]).plain
