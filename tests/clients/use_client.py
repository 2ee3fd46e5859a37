"""A typed fit and a batch, through the client that openapi-python-client generates."""

import math
import sys

from fitd_client import AuthenticatedClient
from fitd_client.api.default import fit, fit_batch
from fitd_client.models import (
    BatchMember,
    BatchReply,
    BatchRequest,
    FitReply,
    FitRequest,
    PolynomialModel,
    Problem,
)

client = AuthenticatedClient(sys.argv[1], token="unused", httpx_args={"trust_env": False})
x: list[float | str | None] = [0, 1, 2, 3, 4]

model = PolynomialModel(type_="polynomial", degree=2)
request = FitRequest(x=x, y=[1, 2, 5, 10, 17], model=model, loss="l1")
reply = fit.sync(client=client, body=request)
assert isinstance(reply, FitReply), reply
assert math.isclose(reply.parameters["x^2"].value, 1)

datasets = [BatchMember(id="good", y=[1, 3, 5, 7, 9]), BatchMember(id="short", y=[1])]
batch = fit_batch.sync(client=client, body=BatchRequest(x=x, datasets=datasets))
assert isinstance(batch, BatchReply), batch
good, short = batch.results
assert isinstance(good.fit, FitReply) and math.isclose(good.fit.coefficients[1], 2)
assert isinstance(short.error, Problem) and short.error.status == 422

# Under --strict, mypy fails if the types do not object to this loss.
refused = fit.sync(client=client, body=FitRequest(x=x, y=request.y, loss="l3"))  # type: ignore[arg-type]
assert isinstance(refused, Problem) and refused.status == 422

print("The Python client works.")
