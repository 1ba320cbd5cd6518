import pytest

from tests.workflows.document_builders import build_step, build_workflow_file, parse_definition
from workflows.prompts import (
    MAX_EXPANSION,
    MAX_RESULTS_LENGTH,
    PromptContext,
    PromptTooLongError,
    compose_prompt,
    expand_placeholders,
)


def build_prompt_context(prompt="", style="kanban", **fields):
    definition = parse_definition(
        build_workflow_file(build_step("Work", prompt=prompt), prompt="House rules.", style=style)
    )
    return PromptContext(
        **{"definition": definition, "step": definition.start_step, "task_id": "7", "title": "Paint", **fields}
    )


def build_child_summary(number, status="COMPLETED", summary="Fine."):
    return {"task_id": str(number), "title": f"c{number}", "status": status, "summary": summary, "pr_links": []}


def test_prompt_order_is_workflow_step_results_handoff_signal():
    text = compose_prompt(
        build_prompt_context("Do it.", children=[build_child_summary(1)], handoff="Mind this.", ask_for_signal=True)
    )
    indexes = [
        text.index(part) for part in ("House rules.", "Do it.", "> Fine.", "> Mind this.", "step_complete_kandev")
    ]
    assert indexes == sorted(indexes)


def test_description_is_included_only_for_an_empty_prompt_or_the_placeholder():
    includes_description = [
        "In blue." in compose_prompt(build_prompt_context(prompt, description="In blue."))
        for prompt in ("", "{{task_prompt}}", "Go.")
    ]
    assert includes_description == [True, True, False]


def test_known_placeholders_are_expanded_and_other_braces_are_preserved():
    template = "{task_id} {task_title} {step_entry_number} {data.a} {data.b} {data.c} {x} {{y}}"
    expanded_text = expand_placeholders(template, build_prompt_context(entry_number=2, data={"a": "one", "b": [1]}))
    assert expanded_text == "7 Paint 2 one [1] {data.c} {x} {{y}}"


def test_text_from_tasks_and_agents_is_never_expanded():
    untrusted_text = "@rules {task_id} {{ 1 }} <b>"
    fields = {
        "description": untrusted_text,
        "title": untrusted_text,
        "data": {"k": untrusted_text},
        "handoff": untrusted_text,
        "children": [build_child_summary(1, summary=untrusted_text)],
    }
    text = compose_prompt(
        build_prompt_context("{{task_prompt}} {task_title} {data.k}", saved_prompt={"rules": "!"}.get, **fields)
    )
    assert text.count(untrusted_text) == 5


def test_saved_prompts_expand_recursively_except_in_a_cycle():
    saved_prompts = {"a": "A @b", "b": "B {task_id} @a"}
    assert (
        expand_placeholders("@a, me@a, @c", build_prompt_context(saved_prompt=saved_prompts.get))
        == "A B 7 @a, me@a, @c"
    )


def test_exponential_saved_prompt_expansion_is_an_error():
    saved_prompts = {f"p{index}": f"@p{index + 1} " * 100 + "x" * 5000 for index in range(5)}
    with pytest.raises(PromptTooLongError, match=f"{MAX_EXPANSION:,} characters"):
        expand_placeholders("@p0", build_prompt_context(saved_prompt=saved_prompts.get))


def test_failed_child_of_1000_is_included_within_the_length_limit():
    text = compose_prompt(
        build_prompt_context(
            children=[
                *(build_child_summary(index, summary="x" * 999) for index in range(999)),
                build_child_summary(999, "FAILED"),
            ]
        )
    )
    assert 'FAILED: "c999"' in text
    assert "more did not fit here, of which 0" in text
    assert len(text) < MAX_RESULTS_LENGTH * 1.1


def test_office_prompt_never_mentions_the_signal():
    assert "step_complete_kandev" in compose_prompt(build_prompt_context(first_turn=True))
    assert "step_complete" not in compose_prompt(build_prompt_context(style="office", first_turn=True))
