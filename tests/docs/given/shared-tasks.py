import httpx

from headrace import testing


def test_each_site_is_asked(monkeypatch):
    async def answer(transport, request):
        return httpx.Response(200 if request.url.path == "/up" else 404)

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", answer)
    run = testing.run(check, params={"urls": ["http://localhost/up", "http://localhost/gone"]})
    assert run.tasks["fetch"].result == [200, 404]
