"""The caller's own jobs."""

from fastapi import APIRouter, Response

from reachbox.calls.envelope import spooled_envelope
from reachbox.server.models import Envelope, Visiting
from reachbox.server.responses import JsonResponse

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


@router.get("/{job_id}", response_model=Envelope)
async def get_job(job_id: str, visit: Visiting) -> Response:
    """Give a `pending` reply until the job ends, and then the call's own reply."""
    return JsonResponse(spooled_envelope(await visit.reach.jobs.get(job_id, visit.caller, spooled=True)))


@router.delete("/{job_id}", response_model=Envelope)
async def cancel_job(job_id: str, visit: Visiting) -> Response:
    """Cancel the job, and give its envelope as it is now. A write that was sent goes on to its end."""
    return JsonResponse(spooled_envelope(await visit.reach.jobs.cancel(job_id, visit.caller, spooled=True)))
