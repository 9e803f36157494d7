"""Causal models on prompts and answers."""

import csv
import gzip
import io
import json
import shutil

import pytest
from jobs import assert_same_everywhere, rewind
from promise import outcome, run_on_gpus

from conversations import MARKERS, NO_TARGET, chat_recipe, json_lines, pairs, records, turns
from harness import EPSILON, Run, assert_mentions

PAIRS = pairs(40)
END = "<|endoftext|>"


@pytest.fixture
def spelled(lockstep):
    """Gives the samples of some rows as text, with the tokens that have a loss in brackets. A
    token is a byte, so that a length can be counted off."""
    folder = lockstep.fresh("tokenizer")
    words = ["--out", folder, "--vocab-size", 257, "--for", "gpt2"]
    lockstep("tokenizer", "train", lockstep.file(b"abc\n"), *words)
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    names = {id_: name.replace("Ġ", " ").replace("Ċ", "\n") for name, id_ in vocabulary.items()}

    def recipe(rows, **data):
        made = chat_recipe(lockstep, rows, tokenizer=str(folder), **data)
        del made["model"]["vocab_size"]
        return made | {"batch": {"global": 1}}

    def spell(rows, **data):
        return [
            "".join(
                names[id_] if label == NO_TARGET else f"«{names[label]}»"
                for id_, label in zip(*record, strict=True)
            ).replace("»«", "")
            for record in records(lockstep, recipe(rows, **data))
        ]

    spell.recipe, spell.folder = recipe, folder
    return spell


def test_only_answers_and_their_end_tokens_have_a_loss(spelled):
    assert spelled([{"prompt": "1+1=", "completion": "2"}]) == [f"1+1=«2{END}»"]
    greeting = {"role": "assistant", "content": "Hi"}
    unweighted = turns("a", "b", "c", "d")
    unweighted[1]["weight"] = 0
    rows = [turns("a", "b", "c", "d", "e", system="s"), [greeting, *turns("a", "b")], unweighted]
    markers = MARKERS | {"default_system": "usual", "begin": "^"}
    assert spelled([{"messages": row} for row in rows], chat_format=markers) == [
        f"^[s]\nQ: a\nA:\n«b{END}»\nQ: c\nA:\n«d{END}»",
        f"^[usual]\nA:\nHi{END}\nQ: a\nA:\n«b{END}»",
        f"^[usual]\nQ: a\nA:\nb{END}\nQ: c\nA:\n«d{END}»",
    ]


def test_a_prompt_that_lists_messages_has_no_loss(spelled):
    row = {"prompt": turns("a", "b", "c"), "completion": [{"role": "assistant", "content": "d"}]}
    assert spelled([row], chat_format=MARKERS) == [f"Q: a\nA:\nb{END}\nQ: c\nA:\n«d{END}»"]


def test_a_special_token_within_a_message_is_text(lockstep, spelled):
    ((ids, _),) = records(lockstep, spelled.recipe([{"prompt": END, "completion": END}]))
    assert len(ids) == 2 * len(END) + 1
    assert ids.count(ids[-1]) == 1


def test_a_long_record_keeps_its_start_and_is_counted(lockstep, spelled):
    rows = [turns("abc", "defgh"), turns("abc", "defghijk"), turns("abcdefgh", "i")]
    rows += [turns("a", "b", "cdefghijk", "l"), turns("abcdefghi", "j")]
    rows = [{"messages": row} for row in rows]
    data = {"chat_format": "none", "sequence_length": 8}
    expected = [f"abc«defgh{END}»", "abc«defghi»", "abcdefgh«i»", f"a«b{END}»"]
    assert spelled(rows, **data) == expected
    plan = lockstep("plan", lockstep.recipe(spelled.recipe(rows, **data))).stdout
    assert_mentions(plan, "3 samples of data.train to 8 tokens", "1 sample of data.train with a")
    message = lockstep.refusal(spelled.recipe(rows[-1:], **data))
    assert_mentions(message, "data.sequence_length", "leaves no answer")


def test_a_row_without_a_prompt_or_an_answer_is_counted(lockstep, spelled):
    rows = [
        {"prompt": "a"},
        {"prompt": "a", "completion": None},
        {"prompt": " ", "completion": "b"},
    ]
    rows += [{"prompt": turns("a", "", "c"), "completion": "d"}, {"prompt": "a", "completion": 7}]
    assert spelled(rows) == [f"a«7{END}»"]
    plan = lockstep("plan", lockstep.recipe(spelled.recipe(rows))).stdout
    assert_mentions(plan, "4 rows that lack a prompt or an answer")


def test_columns_with_the_usual_names_are_found(spelled):
    alpaca = [
        {"Instruction": "a", "input": "b", "output": "c", "system": "s"},
        {"Instruction": "a", "input": "", "output": "c", "id": {"n": 1}},
    ]
    expected = [f"[s]\nQ: a\n\nb\nA:\n«c{END}»", f"Q: a\nA:\n«c{END}»"]
    assert spelled(alpaca, chat_format=MARKERS) == expected
    assert spelled([{"input": "a", "output": "b"}]) == [f"a«b{END}»"]
    named = {"prompt": "output", "completion": "instruction"}
    assert spelled(alpaca[:1], columns=named) == [f"c«a{END}»"]


def as_csv(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def test_how_records_are_saved_changes_no_sample(lockstep, spelled):
    texts = [('Why,\n"é"?', "So;\nthere."), ("東京", "Yes")]
    rows = [{"question": p, "answer": a} for p, a in texts]
    recipe = spelled.recipe(rows, chat_format=MARKERS)
    clean = records(lockstep, recipe)

    def parts(text):
        return [{"type": "text", "text": part} for part in (text[:1], text[1:])]

    def listed(column, role, content, names, spell=str):
        return [
            {column: [{role: n, content: spell(t)} for n, t in zip(names, pair, strict=True)]}
            for pair in texts
        ]

    usual = ["user", "assistant"]
    windows = listed("messages", "role", "content", usual, lambda t: t.replace("\n", "\r\n"))
    for suffix, content in [
        (".jsonl", b"\xef\xbb\xbf" + json_lines(rows).replace(b"\n", b"\r\n\r\n")),
        (".jsonl.gz", gzip.compress(json_lines(windows))),
        (".json", json.dumps(listed("conversations", "from", "value", ["human", "gpt"]), indent=1)),
        (
            ".jsonl",
            json_lines(listed("Messages", "role", "content", ["USER ", "Assistant"], parts)),
        ),
        (".csv", b"Our questions\r\n" + as_csv(rows, delimiter=";")),
        (".csv", as_csv([{"messages": json.dumps(turns(*pair))} for pair in texts])),
    ]:
        content = content.encode() if isinstance(content, str) else content
        recipe["data"]["train"] = lockstep.file(content, suffix)
        assert records(lockstep, recipe) == clean, content


def with_message(**members):
    return [{"messages": [*turns("a"), {"role": "assistant", "content": "b"} | members]}]


def test_bad_input_is_refused_with_its_place(lockstep, spelled):
    plain = {"chat_format": "none"}
    for rows, data, words in [
        (with_message(role="tool"), plain, [".jsonl:1", "message 2", '"tool"']),
        (with_message(content=[{"type": "image"}]), plain, ["message 2", "not all text"]),
        (with_message(tool_calls=[{}]), plain, ["message 2", "tool_calls"]),
        (with_message(role="system"), plain, ["message 2", "first"]),
        (with_message(content=None), plain, ["data.train", "no row with both"]),
        ([{"messages": str(turns("a", "b"))}], plain, [".jsonl:1", "not JSON", "json.dumps"]),
        ([{"prompt": "a", "completion": {"b": 1}}], {}, ['"completion"', "an object"]),
        ([{"messages": turns("a", "b", system="s")}], plain, [":1", "data.chat_format.system"]),
        (with_message(), {}, ["data.chat_format", "no chat template"]),
        ([{"q": "a", "a": "b"}], {}, ["data.columns", '"q" or "a"']),
        ([{"problem": "a", "solution": "b", "answer": "c"}], {}, ["data.columns.completion"]),
        (PAIRS, {"columns": {"prompt": "prompt"}}, ["data.columns.completion", "required"]),
        (PAIRS, {"columns": {"prompt": "prompt", "completion": "Prompt"}}, ["answer away"]),
        (PAIRS, {"columns": {"text": "prompt"}}, ["data.columns", "data.field"]),
        (PAIRS, {"columns": {"messages": 0, "text": 1, "label": 2}}, ["data.columns", "no label"]),
        (PAIRS, {"chat_format": "chatml"}, ["<|im_end|>", "no special token"]),
        (PAIRS, {"chat_format": {"user": "{content}"}}, ["data.chat_format.assistant"]),
        (PAIRS, {"chat_format": MARKERS | {"user": "Q:"}}, ["chat_format.user", "{content} once"]),
        (PAIRS, {"format": "text", "chat_format": "none"}, ["data.chat_format", "format: table"]),
    ]:
        assert_mentions(lockstep.refusal(spelled.recipe(rows, **data)), *words)


def test_an_unknown_template_is_not_guessed(lockstep, spelled):
    template = "{% for m in messages %}<|im_start|>{{ m.role }}: {{ m.content }}{% endfor %}"
    (spelled.folder / "chat_template.jinja").write_text(template)
    message = lockstep.refusal(spelled.recipe(PAIRS))
    assert_mentions(message, "data.chat_format", "not one that Lockstep knows", "chatml")
    assert spelled([{"prompt": "a", "completion": "b"}], chat_format="none") == [f"a«b{END}»"]


def test_answers_to_one_prompt_stay_in_one_split(lockstep, spelled):
    rows = [{"prompt": prompt, "completion": answer} for answer in "xyz" for prompt in "abcdefgh"]
    recipe = spelled.recipe(rows, valid="25%")
    train, valid = ({ids[0] for ids, _ in records(lockstep, recipe, s)} for s in ("train", "valid"))
    assert (len(train), len(valid), len(train | valid)) == (6, 2, 8)


def test_any_number_of_cores_and_a_resume(lockstep):
    recipe = chat_recipe(lockstep, PAIRS, valid="20%", sequence_length=48, chat_format=MARKERS)
    run = assert_same_everywhere(lockstep, recipe)
    assert "warning" not in run.result.stderr
    score = lockstep.score(run)
    assert score["loss"] == run.summary["valid"]["loss"]
    labels = [label for _, labels in records(lockstep, recipe, "valid") for label in labels]
    assert score["targets"] == len(labels) - labels.count(NO_TARGET)
    longer = lockstep.file(json_lines([{"question": "a", "answer": "b c " * 50}]), ".jsonl")
    said = lockstep("eval", run.folder, f"data.test={longer}", "--split=test").stderr
    assert_mentions(said, "1 sample of data.test to 48 tokens")


def test_a_run_pins_its_format_and_passes_it_on(lockstep):
    recipe = chat_recipe(lockstep, PAIRS, chat_format=MARKERS | {"default_system": "'%}\"\\é"})
    run = lockstep.run(recipe)
    pinned = run.recipe["data"]["chat_format"]
    assert (pinned["type"], pinned["assistant"]) == ("markers", f"A:\n{{content}}{END}\n")
    del recipe["data"]["chat_format"]
    recipe["model"] = {"weights": str(lockstep.export(run))}
    later = lockstep.fresh("later")
    lockstep("run", lockstep.recipe(recipe), "--out", later, "--steps=1")
    resumed = Run(later, lockstep("run", lockstep.recipe(recipe), "--out", later, "--resume"))
    assert resumed.recipe["data"]["chat_format"] == pinned


def test_any_number_of_gpus_and_a_resume(on_gpus):
    gpus = on_gpus(3)
    recipe = chat_recipe(gpus, PAIRS, valid="20%", sequence_length=48)
    recipe["train"] |= {"precision": "bf16", "duration": "2 steps", "checkpoint_every": "1 step"}
    whole = run_on_gpus(gpus, recipe, 1, "host", 0)
    assert outcome(run_on_gpus(gpus, recipe, 2, "nccl", 1)) == outcome(whole)
    cut = shutil.copytree(whole.folder, gpus.fresh("cut"))
    rewind(cut, 1)
    assert Run(cut, gpus("resume", cut, "parallel.devices=3")).weights == whole.weights


def test_gpus_have_room_for_answers_longer_than_those_of_training(lockstep, on_gpus):
    """A GPU's length buckets go by the training set's share of targets."""
    short = [row | {"completion": "a"} for row in PAIRS]
    long = lockstep.file(json_lines([row | {"prompt": "a"} for row in PAIRS[:9]]), ".jsonl")
    recipe = chat_recipe(lockstep, short, valid=long, sequence_length=48)
    recipe["optimizer"] = {"type": "sgd"}
    recipe["train"] |= {"duration": "2 steps", "precision": "fp32"}
    cpu, gpu = lockstep.run(recipe), on_gpus(1).run(recipe)
    for key, split in [("loss", "train"), ("grad_norm", "train"), ("loss", "valid")]:
        assert gpu.series(key, split) == pytest.approx(cpu.series(key, split), rel=32 * EPSILON)
