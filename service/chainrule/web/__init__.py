"""What every HTTP handler shares, in the API and on the dashboard."""

from chainrule.web.bodies import parse_json, read_body, read_json
from chainrule.web.call import current_call, current_store
from chainrule.web.helpers import here_or_in_helper
from chainrule.web.replies import Reply, json_reply, stream_file, stream_reply, waiting_slot
from chainrule.web.routes import BINARY, PageQuery, file_part, page_of, route, text_part
from chainrule.web.uploads import Upload, is_multipart, receive_upload

__all__ = [
    "BINARY",
    "PageQuery",
    "Reply",
    "Upload",
    "current_call",
    "current_store",
    "file_part",
    "here_or_in_helper",
    "is_multipart",
    "json_reply",
    "page_of",
    "parse_json",
    "read_body",
    "read_json",
    "receive_upload",
    "route",
    "stream_file",
    "stream_reply",
    "text_part",
    "waiting_slot",
]
