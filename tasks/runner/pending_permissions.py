"""Waiting for the answer to a permission request."""

import asyncio
from uuid import UUID


class PendingPermissions:
    """The runner's permission questions that await an answer. The runner's loop polls the database for them."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[bool | None], UUID] = {}  # Several connections may wait for one question.

    def list_question_ids(self) -> list[UUID]:
        return list(set(self._waiters.values()))

    async def wait_for_answer(self, question_id: UUID) -> bool | None:
        """True if the permission was granted, False if it was denied, None if the question was withdrawn."""
        self._waiters[answer := asyncio.get_running_loop().create_future()] = question_id
        try:
            return await answer  # type: ignore[no-any-return]
        finally:
            del self._waiters[answer]

    def resolve_request(self, question_id: UUID, is_granted: bool | None) -> None:
        for answer, awaited_id in self._waiters.items():
            if awaited_id == question_id and not answer.done():
                answer.set_result(is_granted)
