"""English tools from Korean requests, which are model-written and model-labelled."""

from agent_runtime.tools.index import ToolIndex

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
FORMAL = {
    "get_weather": "오늘 서울의 날씨는 어떻습니까?",
    "stock_price": "삼성전자의 현재 주식 가격은 얼마입니까?",
    "send_email": "팀장님께 이메일을 보내고 싶습니다.",
    "convert_currency": "100달러를 원화로 환전하면 얼마입니까?",
    "book_flight": "제주도행 항공권을 예약하고 싶습니다.",
    "book_hotel": "부산에 호텔 방을 예약하고 싶습니다.",
    "find_recipe": "김치찌개 요리법을 찾고 있습니다.",
    "translate": "이 문장을 영어로 번역하고 싶습니다.",
    "play_music": "신나는 노래를 듣고 싶습니다.",
    "set_alarm": "내일 아침 7시에 알람을 설정하고 싶습니다.",
    "delete_file": "이 파일을 삭제하고 싶습니다.",
    "git_commit": "변경 사항을 저장소에 커밋하고 싶습니다.",
    "run_sql": "데이터베이스에서 주문 내역을 조회하고 싶습니다.",
    "prime_factors": "360을 소인수로 분해하고 싶습니다.",
    "news_headlines": "오늘의 주요 뉴스는 무엇입니까?",
    "driving_route": "서울에서 대전까지 자동차로 어떻게 갑니까?",
}
CASUAL = {
    "get_weather": "서울의 오늘 날씨가 어때요?",
    "stock_price": "삼성전자 주가를 알려줘",
    "send_email": "팀장님께 이메일을 보내줘",
    "convert_currency": "100달러를 원화로 환전하면 얼마예요?",
    "book_flight": "제주도 가는 비행기 표를 예약해줘",
    "book_hotel": "부산에 호텔 방을 예약해줘",
    "find_recipe": "김치찌개 요리법을 찾아줘",
    "translate": "이 문장을 영어로 번역해줘",
    "play_music": "신나는 노래를 틀어줘",
    "set_alarm": "내일 아침 7시에 알람을 맞춰줘",
    "delete_file": "이 파일을 삭제해줘",
    "git_commit": "변경 사항을 저장소에 커밋해줘",
    "run_sql": "데이터베이스에서 주문 내역을 조회해줘",
    "prime_factors": "360을 소인수분해해줘",
    "news_headlines": "오늘의 주요 뉴스를 보여줘",
    "driving_route": "서울에서 대전까지 차로 가는 길을 알려줘",
}


def hits(index, requests, k):
    return sum(name in [t.name for t in index.search(text, k)] for name, text in requests.items())


def test_a_multilingual_embedder_beats_the_default(tools):
    multilingual, english = ToolIndex(tools, MULTILINGUAL), ToolIndex(tools)
    for style, requests, least in (("formal", FORMAL, 14), ("casual", CASUAL, 6)):
        ours, default = ([hits(i, requests, k) for k in (1, 5)] for i in (multilingual, english))
        print(f"{style}, in the top 1 and 5: multilingual {ours}, default {default}")
        assert ours[0] >= least > default[0]


def test_each_part_of_a_korean_request_gets_its_tool(tools):
    request = f"{FORMAL['book_hotel']} 그리고 {FORMAL['play_music']}"
    found = ToolIndex(tools, MULTILINGUAL).search(request, 2)
    assert {tool.name for tool in found} == {"book_hotel", "play_music"}
