"""Whatever a client could have relied on in proto/ is still there."""

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness import ROOT

SNAPSHOT = ROOT / "test/e2e/golden/descriptors.txt"
# Both ends of it come with the daemon, and no file is stored in it.
INTERNAL = {"python_worker.proto"}


def enum_facts(scope, enums):
    for enum in enums:
        yield from (f"{scope}.{enum.name}.{value.name} = {value.number}" for value in enum.value)


def message_facts(scope, messages):
    for message in messages:
        name = f"{scope}.{message.name}"
        yield name
        for field in message.field:
            kind = field.type_name[1:] or Field.Type.Name(field.type)[5:].lower()
            repeated = "repeated " if field.label == Field.LABEL_REPEATED else ""
            in_oneof = field.HasField("oneof_index")
            oneof = f" in {message.oneof_decl[field.oneof_index].name}" if in_oneof else ""
            yield f"{name}.{field.name} = {field.number}: {repeated}{kind}{oneof}"
        yield from enum_facts(name, message.enum_type)
        yield from message_facts(name, message.nested_type)


def facts(file):
    yield from enum_facts(file.package, file.enum_type)
    yield from message_facts(file.package, file.message_type)
    for service in file.service:
        for call in service.method:
            request = "stream " * call.client_streaming + call.input_type[1:]
            response = "stream " * call.server_streaming + call.output_type[1:]
            yield f"{file.package}.{service.name}/{call.name}({request}): {response}"


def current_facts(daemon):
    with grpc.insecure_channel(daemon.address) as channel:
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        files = [
            pool.FindFileByName(f"proto/{file.name}")
            for file in ROOT.glob("proto/*.proto")
            if file.name not in INTERNAL
        ]
    return {fact for f in files for fact in facts(FileDescriptorProto.FromString(f.serialized_pb))}


def test_no_change_breaks_a_client(daemon):
    released, current = set(SNAPSHOT.read_text().splitlines()), current_facts(daemon)
    assert sorted(released - current) == [], "clients rely on these, so they must stay"
    assert not current - released, "\n".join([f"Add to {SNAPSHOT}:", *sorted(current - released)])
