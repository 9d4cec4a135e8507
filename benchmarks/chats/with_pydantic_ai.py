"""Pydantic AI's AG-UI adapter, storing nothing, with instrumentation and its banner off."""

import sys

import pydantic_ai
import uvicorn
from pydantic_ai import Agent
from pydantic_ai.ui.ag_ui import AGUIAdapter
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

pydantic_ai.BANNER_ENABLED = False
agent = Agent("openai-chat:gpt-6-luna", instructions="Answer kindly.")


async def run(request: Request) -> Response:
    return await AGUIAdapter.dispatch_request(request, agent=agent)


if __name__ == "__main__":
    app = Starlette(routes=[Route("/agents/Chat/ag-ui", run, methods=["POST"])])
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning", timeout_keep_alive=600)
