"""A shop's assistant on the OpenAI Agents SDK. Its tools read shop.json, which lies beside it."""

import json
from pathlib import Path

from agents import Agent, ModelSettings, Runner, function_tool

SHOP = json.loads(Path(__file__).with_name("shop.json").read_text())


@function_tool
def find_order(id: str) -> str:
    """Look up an order's customer, item, price and status."""
    return json.dumps(SHOP["orders"].get(id, "There is no such order."))


@function_tool
def find_customer(name: str) -> str:
    """Look up a customer's city, phone number and membership."""
    return json.dumps(SHOP["customers"].get(name, "There is no such customer."))


agent = Agent(
    name="Shop assistant",
    instructions="Answer questions about a shop with your tools. Reply with the value alone.",
    tools=[find_order, find_customer],
    model_settings=ModelSettings(temperature=0, max_tokens=40),
)


async def main(question: str) -> str:
    result = await Runner.run(agent, question, max_turns=4)
    return result.final_output
