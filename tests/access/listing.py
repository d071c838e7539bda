"""Runs `outrider` as it is, and prints each HTTP route and gRPC method as its server is given it."""

import grpc
import uvicorn
from fastapi.routing import iter_route_contexts

from outrider_cli.main import app

new_config, new_handler = uvicorn.Config, grpc.method_handlers_generic_handler


def noting_routes(application, **options):
    for route in iter_route_contexts(application.routes):
        for method in getattr(route, "methods", None) or ["GET"]:
            print("serves", method, route.path, flush=True)
    return new_config(application, **options)


def noting_methods(service, handlers):
    for name in handlers:
        print("serves", "gRPC", f"/{service}/{name}", flush=True)
    return new_handler(service, handlers)


if __name__ == "__main__":
    uvicorn.Config, grpc.method_handlers_generic_handler = noting_routes, noting_methods
    app()
