"""Answers a JSON request with the tokenizers and transformers libraries.

Usage: text_peer.py REQUEST.json. The request has "folder", and any of "texts" (to encode),
"id_lists" (to decode), and "templates" with "conversations" (to render each with each).
"""

import datetime
import json
import sys

import tokenizers

# The tests give rille the same moment through SOURCE_DATE_EPOCH.
EPOCH = 1709600000


class PinnedClock:
    @staticmethod
    def now():
        return datetime.datetime.fromtimestamp(EPOCH, datetime.UTC)


def encode(folder, texts):
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    return [tokenizer.encode(text).ids for text in texts]


def decode(folder, id_lists):
    """Each list's text with special tokens, and without."""
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    return [[tokenizer.decode(ids, skip) for skip in (False, True)] for ids in id_lists]


def render(folder, templates, conversations):
    """For each template, each conversation's text, or False where transformers raises."""
    import transformers

    transformers.utils.chat_template_utils.datetime = PinnedClock
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def attempt(template, conversation):
        try:
            return tokenizer.apply_chat_template(
                conversation["messages"],
                tools=conversation.get("tools"),
                add_generation_prompt=conversation.get("add_generation_prompt", False),
                chat_template=template,
                tokenize=False,
                **conversation.get("args", {}),
            )
        except Exception:  # a template may raise any of Python's errors
            return False

    return [[attempt(template, each) for each in conversations] for template in templates]


def main():
    with open(sys.argv[1], encoding="utf-8") as file:
        request = json.load(file)
    folder, answer = request["folder"], {}
    if "texts" in request:
        answer["ids"] = encode(folder, request["texts"])
    if "id_lists" in request:
        answer["texts"] = decode(folder, request["id_lists"])
    if "templates" in request:
        answer["renderings"] = render(folder, request["templates"], request["conversations"])
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main()
