"""A folder's tokenizer is what AutoTokenizer makes of it, in training and in an export."""

import json

import pytest
import transformers
from language_models import NO_TARGET, NO_TOKEN, new_model, prose, samples_of
from tokenizers import ByteLevelBPETokenizer, processors

from harness import plain

SPECIALS = {"gpt2": ["<|endoftext|>"], "roberta": ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]}
CLASSES = {"gpt2": transformers.GPT2Tokenizer, "roberta": transformers.RobertaTokenizer}
LINES = ["the cat sat", "café <|stop|> mat <|endoftext|>, 42", "a [x] dog's", "it ran and ran"]
TEMPLATE = "{{ messages[0]['content'] }}"


def write(folder, name, **keys):
    path = folder / f"{name}.json"
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | keys))


def as_usual(tokenizer, folder):
    tokenizer.save_pretrained(folder)


def after_truncating_and_padding(tokenizer, folder):
    tokenizer.pad_token = tokenizer.eos_token
    tokenizer(LINES, truncation=True, padding="max_length", max_length=3)
    tokenizer.save_pretrained(folder)


def with_other_tokens_and_a_template(tokenizer, folder):
    more = {"eos_token": "<|stop|>", "pad_token": "<|fill|>", "extra_special_tokens": ["[x]"]}
    tokenizer.add_special_tokens(more)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)


def with_several_templates(tokenizer, folder):
    tokenizer.chat_template = {"default": TEMPLATE, "tool_use": "{{ tools }}"}
    tokenizer.save_pretrained(folder)


def with_another_mask_and_frame(tokenizer, folder):
    tokenizer.add_special_tokens({"mask_token": "[M]", "cls_token": "[C]", "sep_token": "[S]"})
    tokenizer.save_pretrained(folder)


def with_a_prefix_space_in_the_config(tokenizer, folder):
    tokenizer.save_pretrained(folder)
    write(folder, "tokenizer_config", add_prefix_space=True)


def with_a_prefix_space_in_a_lone_file(tokenizer, folder):
    tokenizer.backend_tokenizer.pre_tokenizer.add_prefix_space = True
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))


def under_the_generic_class(tokenizer, folder):
    tokenizer.backend_tokenizer.pre_tokenizer.add_prefix_space = True
    generic = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer, eos_token="<|stop|>"
    )
    generic.save_pretrained(folder)


def with_a_map_of_special_tokens(tokenizer, folder):
    tokenizer.save_pretrained(folder)
    stop = {"content": "<|stop|>", "lstrip": True, "normalized": False}
    write(folder, "special_tokens_map", eos_token=stop)
    write(folder, "tokenizer_config", chat_template=TEMPLATE)


def with_a_decoder_that_outranks_the_map(tokenizer, folder):
    tokenizer.add_special_tokens({"eos_token": "<|stop|>"})
    tokenizer.save_pretrained(folder)
    decoder = {id: token.__getstate__() for id, token in tokenizer.added_tokens_decoder.items()}
    decoder[tokenizer.eos_token_id]["rstrip"] = True
    write(folder, "tokenizer_config", added_tokens_decoder=decoder)
    write(folder, "special_tokens_map", eos_token="<|endoftext|>")


def as_a_vocabulary_and_merges(tokenizer, folder):
    tokenizer.backend_tokenizer.model.save(str(folder))
    write(folder, "tokenizer_config", eos_token="<|stop|>", add_prefix_space=True)


def with_a_token_before_each_text(tokenizer, folder):
    tokenizer.add_special_tokens({"bos_token": "<|start|>"})
    tokenizer.add_bos_token = True
    tokenizer.save_pretrained(folder)


def as_a_vocabulary_that_adds_a_token(tokenizer, folder):
    tokenizer.backend_tokenizer.model.save(str(folder))
    write(folder, "tokenizer_config", add_bos_token=True)


def pretrained(lockstep, family, save):
    """A folder whose model has the sizes and ids of its tokenizer, as AutoTokenizer reads that."""
    bpe, source = ByteLevelBPETokenizer(), lockstep.fresh("bpe", make=True)
    bpe.train_from_iterator(prose(100).splitlines(), 290, 1, False, SPECIALS[family])
    bpe.save_model(str(source))
    folder = lockstep.fresh("pretrained", make=True)
    save(CLASSES[family].from_pretrained(source), folder)
    write(folder, "config", model_type=family)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = {key: getattr(tokenizer, key) for key in ["bos_token_id", "eos_token_id", "pad_token_id"]}
    model = new_model(family, vocab_size=len(tokenizer), **ids)
    if family == "gpt2":
        model.generation_config.update(do_sample=True, temperature=0.7, max_new_tokens=9)
    model.save_pretrained(folder)
    return folder, tokenizer


def run_from(lockstep, folder, *overrides):
    train, valid = (lockstep.file("\n".join(lines).encode()) for lines in (LINES[::-1], LINES))
    data = {"format": "text", "train": train, "valid": valid}
    recipe = plain(data, [], model={"weights": str(folder)}, batch={"global": 4, "micro": 4})
    return lockstep.run(recipe, "parallel.devices=1", *overrides)


def assert_trains_on_the_same_ids(lockstep, family, run, tokenizer):
    samples = zip(*samples_of(lockstep, run, "valid"), tokenizer(LINES)["input_ids"], strict=True)
    masks = 0
    for ids, labels, expected in samples:
        ids, labels = ids[ids != NO_TOKEN], labels[ids != NO_TOKEN]
        if family == "gpt2":
            assert ids.tolist() == expected
            assert labels.tolist() == [*expected[1:], tokenizer.eos_token_id]
        else:
            assert labels.where(labels != NO_TARGET, ids).tolist() == expected
            masks += ids.tolist().count(tokenizer.mask_token_id)
    assert family == "gpt2" or masks


@pytest.mark.parametrize(
    ("family", "save"),
    [
        ("gpt2", as_usual),
        ("gpt2", after_truncating_and_padding),
        ("gpt2", with_other_tokens_and_a_template),
        ("gpt2", with_several_templates),
        ("gpt2", with_a_prefix_space_in_the_config),
        ("gpt2", with_a_prefix_space_in_a_lone_file),
        ("gpt2", under_the_generic_class),
        ("gpt2", with_a_map_of_special_tokens),
        ("gpt2", with_a_decoder_that_outranks_the_map),
        ("gpt2", as_a_vocabulary_and_merges),
        ("gpt2", with_a_token_before_each_text),
        ("gpt2", as_a_vocabulary_that_adds_a_token),
        ("roberta", as_usual),
        ("roberta", after_truncating_and_padding),
        ("roberta", with_another_mask_and_frame),
        ("roberta", with_a_prefix_space_in_the_config),
        ("roberta", with_a_map_of_special_tokens),
    ],
)
def test_training_and_the_export_have_the_folders_tokens(lockstep, family, save):
    folder, before = pretrained(lockstep, family, save)
    run = run_from(lockstep, folder)
    assert "warning" not in run.result.stderr
    assert_trains_on_the_same_ids(lockstep, family, run, before)

    export = lockstep.export(run)
    after = transformers.AutoTokenizer.from_pretrained(export)
    assert after.special_tokens_map == before.special_tokens_map
    assert set(after.all_special_ids) == set(before.all_special_ids)
    assert after.chat_template == before.chat_template
    prompts = [f"{line} {before.mask_token}" for line in LINES] if family == "roberta" else LINES
    ours = [answer["ids"] for answer in lockstep.predict(run, *prompts)]
    assert ours == after(prompts)["input_ids"] == before(prompts)["input_ids"]

    classes = [transformers.AutoConfig] + [transformers.GenerationConfig] * (family == "gpt2")
    for config in classes:
        theirs, exported = (config.from_pretrained(path).to_dict() for path in (folder, export))
        differing = {key for key in theirs | exported if theirs.get(key) != exported.get(key)}
        assert differing <= {"_name_or_path", "dtype", "transformers_version"}


@pytest.mark.parametrize("family", CLASSES)
def test_an_export_frames_a_text_as_training_did(lockstep, family):
    """RoBERTa gets a tokenizer that adds no tokens, and GPT-2 one that adds two."""
    bpe, path = ByteLevelBPETokenizer(), lockstep.fresh("plain", ".json")
    bpe.train_from_iterator(prose(100).splitlines(), 290, 1, False, SPECIALS["roberta"])
    if family == "gpt2":
        bpe.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    bpe.save(str(path))
    folder = lockstep.fresh("pretrained")
    new_model(family, vocab_size=290).save_pretrained(folder)
    run = run_from(lockstep, folder, f"data.tokenizer={path}")
    exported = transformers.AutoTokenizer.from_pretrained(lockstep.export(run))
    assert_trains_on_the_same_ids(lockstep, family, run, exported)
    (answer,) = lockstep.predict(run, "the <mask>")
    assert answer["ids"] == exported("the <mask>")["input_ids"]
    assert answer["completion"].startswith("the ")


def test_a_long_stream_has_one_first_token_and_one_prefix_space(lockstep):
    def save(tokenizer, folder):
        with_a_token_before_each_text(tokenizer, folder)
        write(folder, "tokenizer_config", add_prefix_space=True)

    folder, tokenizer = pretrained(lockstep, "gpt2", save)
    text = prose(6000)
    assert len(text) > 2**17  # it is tokenized in chunks of that size
    stream = f"data.valid={lockstep.file(text.encode())}", "data.split=stream"
    run = run_from(lockstep, folder, *stream, "data.sequence_length=8")
    ids, _ = samples_of(lockstep, run, "valid")
    assert ids[ids != NO_TOKEN].tolist() == tokenizer(text)["input_ids"]
