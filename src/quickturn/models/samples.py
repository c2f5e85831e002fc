"""Known inputs, for self-checks and for the measurements that builders make.

The sentences are model-written.
"""

from pathlib import Path

import numpy as np

from quickturn.audio.samples import Samples

ENGLISH = (
    "Hello, how can I help you today?",
    "Your order left our warehouse this morning.",
    "The parcel should arrive within five working days.",
    "Do you have this jacket in a larger size?",
    "I am sorry, but the blue one is sold out.",
    "We will refund the full amount as soon as the item is back with us.",
    "Please send me a photo of the damaged box.",
    "The price includes tax, but not shipping.",
    "Can I change the delivery address?",
    "Thank you very much for your patience.",
    "The battery lasts about ten hours on one charge.",
    "If you buy more than a hundred, we can offer a discount.",
    "Our office is closed on Saturday and Sunday.",
    "She asked whether the factory could finish the samples before the holiday.",
    "It has been raining all week, and the roads to the port are closed.",
    "The government announced new rules for small businesses last year.",
    "My brother is learning to cook.",
    "Which train goes to the airport?",
    "Wash it in cold water and let it dry in the shade.",
    "See you tomorrow.",
)

CHINESE = (
    "你好，请问有什么可以帮您？",
    "您的订单今天早上已经从仓库发出。",
    "包裹预计五个工作日内送达。",
    "这件外套有大一点的尺码吗？",
    "很抱歉，蓝色的已经卖完了。",
    "我们收到退货后会立即全额退款。",
    "请给我发一张包装破损的照片。",
    "这个价格含税，但不含运费。",
    "我可以修改收货地址吗？",
    "非常感谢您的耐心等待。",
    "电池充一次电大约可以用十个小时。",
    "如果您购买一百件以上，我们可以打折。",
    "我们的办公室周六和周日不上班。",
    "她问工厂能不能在假期之前做完样品。",
    "这个星期一直在下雨，去港口的路都封了。",
    "政府去年公布了针对小企业的新规定。",
    "我弟弟正在学做饭。",
    "哪一趟火车去机场？",
    "请用冷水清洗，然后在阴凉处晾干。",
    "明天见。",
)


def sample_speech() -> Samples:
    """Return the clip "What's the weather?", spoken by the public-domain LJSpeech voice."""
    from quickturn.audio.files import read_audio  # FFmpeg, which translation does without

    return np.concatenate(list(read_audio(Path(__file__).with_name("sample_speech.flac"))))


def check_sentences(language: str) -> tuple[str, ...]:
    """Return the sentences on which to check a translator from this language.

    A third language gets the English ones, since two engines should agree on any input.
    """
    return CHINESE if language.startswith("zh") else ENGLISH
