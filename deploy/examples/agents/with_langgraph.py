"""An agent as a LangGraph graph of two nodes, which speaks Chat Completions."""

import asyncio
import os
import sys

from langchain.mcp import MCPAdapter
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

INSTRUCTIONS = "You are a helpful assistant. Use your tools to look things up and to act."


async def main(goal: str) -> str:
    async with MCPAdapter(os.environ["WAYSTATE_MCP_URL"]) as server:  # It waits 300 s for a tool.
        tools = await server.list_tools()
        model = ChatOpenAI(model="gpt-4.1-mini").bind_tools(tools)

        async def think(state: MessagesState) -> dict:
            return {"messages": [await model.ainvoke([SystemMessage(INSTRUCTIONS), *state["messages"]])]}

        graph = StateGraph(MessagesState)
        graph.add_node("think", think)
        graph.add_node("tools", ToolNode(tools))
        graph.add_edge(START, "think")
        graph.add_conditional_edges("think", tools_condition)
        graph.add_edge("tools", "think")
        state = await graph.compile().ainvoke({"messages": [HumanMessage(goal)]})
        return state["messages"][-1].text


if __name__ == "__main__":
    print(asyncio.run(main(sys.stdin.read())))
