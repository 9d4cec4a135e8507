"""A row's state, deflated. Rows of both kinds can share a log, since plain ones begin with `{`."""

import zlib

from ampere.bus.encoding.record import ATTACHMENT_MARK

_DEFLATED = b"z"
_RAW = -zlib.MAX_WBITS  # no header or trailer: the row has its own checksum

# Most rows are too short to repeat themselves, so they refer to this instead.
# It is part of the format, and stored rows cannot be read without these very bytes.
_COMMON = (
    b'{"name":"","arguments":"{\\"","request":"","held":true}{"status":"ok","result":"'
    b'{"error":"","reason":"","code":"","description":"","parameters":{"additionalProperties":'
    b'false,"properties":{"title":"","type":"string"},"required":["],"type":"object"}'
    b'{"query":"","memories":[]}{"source":"","value":[{"'
    b'{"trigger":"","edition":4,"sparse":true}{"output":"run:'
    b'{"model":"","route":"","step":1,"kept":0,"added":[{"before":"","field":"","after":"",'
    b'"role":"user","text":"","attachments":[],"calls":[]}],"setup":{"instructions":"",'
    b'"tools":[],"withheld":[],"settings":{"drop_params":true,"temperature":0.,"max_tokens":0},'
    b'"sparks":[]},"instructions_in":"","digest":"","setup_digest":"","reserved":{"calls":1,'
    b'"tokens":0,"dollars":0.0},"private":true,"side":true}'
    b'{"model":"","message":{"role":"assistant","text":"","attachments":[],"calls":[]},'
    b'"usage":{"input_tokens":0,"output_tokens":0,"cost":0.0,"watts":0.0,"cached_tokens":0,'
    b'"reasoning_tokens":0},"finish":"stop"}'
    b'{"budget":"$","run":"","change":{"calls":0,"tokens":-,"dollars":0.0},'
    b'"total":{"calls":1,"tokens":0,"dollars":0.0}}'
    b'","key":"","tenant":"","call":"learn","call":"execute.1","call":"observe",'
    b'"call":"recall","call":"perceive","call":"output","cause":"run:","call":"plan.1",'
    b'"call":"plan","cause":"","depth":1}\n{}{"v":1,"time":"20Z","agent":"'
)


def compress(state: bytes) -> bytes:
    if ATTACHMENT_MARK in state:  # SQL must be able to find it
        return state
    deflater = zlib.compressobj(wbits=_RAW, zdict=_COMMON)
    return _DEFLATED + deflater.compress(state) + deflater.flush()


def decompress(stored: bytes) -> bytes:
    if not stored.startswith(_DEFLATED):
        return stored
    return zlib.decompressobj(_RAW, _COMMON).decompress(stored[1:])
