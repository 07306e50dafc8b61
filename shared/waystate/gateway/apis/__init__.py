"""The model APIs that agents speak. Each turns a request into `Asked`, and `Answered` into its own reply."""

from waystate.gateway.apis.chat import Chat
from waystate.gateway.apis.messages import Messages
from waystate.gateway.apis.responses import Responses
from waystate.gateway.apis.translation import Translation

BY_PATH: dict[str, type[Translation]] = {
    "/v1/chat/completions": Chat,
    "/v1/responses": Responses,
    "/v1/messages": Messages,
}
