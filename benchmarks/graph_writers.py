"""An application with one item per edge, as the text of each format that the readers take."""

import json
from xml.sax.saxutils import quoteattr

import networkx as nx

from envs.model.layers import compute_layers
from envs.readers import to_native
from envs.readers.yaml_loader import format_yaml


def group_items(application):
    reads, writes = ({task.name: [] for task in application.tasks} for _ in range(2))
    for item in application.items:
        reads[item.consumers[0]].append(item)
        writes[item.producer].append(item)
    return reads, writes


def format_native_json(application):
    return json.dumps(to_native(application))


def format_native_yaml(application):
    return format_yaml(to_native(application))


def format_dagbench(application):
    tasks = [{"name": task.name, "cost": task.cycles} for task in application.tasks]
    edges = [
        {"source": item.producer, "target": item.consumers[0], "size": item.size_bytes}
        for item in application.items
    ]
    return json.dumps({"task_graph": {"tasks": tasks, "dependencies": edges}})


def format_wfformat(application):
    reads, writes = group_items(application)
    tasks = [
        {
            "id": task.name,
            "parents": task.after,
            "inputFiles": [item.name for item in reads[task.name]],
            "outputFiles": [item.name for item in writes[task.name]],
        }
        for task in application.tasks
    ]
    files = [{"id": item.name, "sizeInBytes": item.size_bytes} for item in application.items]
    runs = [{"id": task.name, "runtimeInSeconds": task.cycles} for task in application.tasks]
    workflow = {"specification": {"tasks": tasks, "files": files}, "execution": {"tasks": runs}}
    return json.dumps({"workflow": workflow})


def format_dax(application):
    reads, writes = group_items(application)
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', "<adag>"]
    for task in application.tasks:
        lines.append(f'<job id={quoteattr(task.name)} runtime="{task.cycles}">')
        lines += [
            f'<uses file={quoteattr(item.name)} link="{link}" size="{item.size_bytes}"/>'
            for link, items in (("input", reads), ("output", writes))
            for item in items[task.name]
        ]
        parents = "".join(f"<parent ref={quoteattr(name)}/>" for name in task.after)
        lines.append(f"</job><child ref={quoteattr(task.name)}>{parents}</child>")
    return "\n".join([*lines, "</adag>"])


def format_dot(application, extra=""):
    edges = [
        f'"{item.producer}" -> "{item.consumers[0]}" [size ="{item.size_bytes}"]'
        for item in application.items
    ]
    nodes = [f'"{task.name}" [size="{task.cycles}"{extra}]' for task in application.tasks]
    return "\n".join(["digraph G {", *edges, *nodes, "}"])


def format_mrlco(application):
    return format_dot(application, ', expect_size="7"')


def format_flat_wfformat(application):
    """As Nextflow's tracer writes it: only the files' paths give the dependencies."""
    reads, writes = group_items(application)
    tasks = [
        {
            "name": task.name,
            "runtimeInSeconds": task.cycles,
            "files": [
                {"link": link, "name": "out", "path": item.name, "sizeInBytes": item.size_bytes}
                for link, items in (("input", reads), ("output", writes))
                for item in items[task.name]
            ],
        }
        for task in application.tasks
    ]
    return json.dumps({"workflow": {"tasks": tasks}})


def format_pegasus_yaml(application):
    reads, writes = group_items(application)
    jobs = [
        {
            "id": task.name,
            "profiles": {"pegasus": {"runtime": str(task.cycles)}},
            "uses": [
                {"lfn": item.name, "type": link, "size": item.size_bytes}
                for link, items in (("input", reads), ("output", writes))
                for item in items[task.name]
            ],
        }
        for task in application.tasks
    ]
    dependencies = [
        {"id": source, "children": [target]} for source, target in application.dependencies
    ]
    return format_yaml({"pegasus": "5.0", "jobs": jobs, "jobDependencies": dependencies})


def build_digraph(application):
    graph = nx.DiGraph()
    graph.add_nodes_from((task.name, {"cycles": task.cycles}) for task in application.tasks)
    for item in application.items:
        graph.add_edge(item.producer, item.consumers[0], size_bytes=item.size_bytes)
    return graph


def format_node_link(application):
    return json.dumps(nx.node_link_data(build_digraph(application)))


def format_graphml(application):
    return "\n".join(nx.generate_graphml(build_digraph(application)))


def format_gml(application):
    return "\n".join(nx.generate_gml(build_digraph(application)))


def format_networkx_dot(application):
    return format_dot(application).replace("size =", "size_bytes=").replace("size=", "cycles=")


def format_weight_dot(application):
    return format_dot(application).replace("size", "Weight")


def number_tasks(application):
    """From 1, in topological order."""
    names = [name for layer in compute_layers(application) for name in layer]
    return {name: number for number, name in enumerate(names, 1)}


def format_stg(application):
    """With communication costs, and with dummy tasks that have no edges."""
    numbers, (reads, _) = number_tasks(application), group_items(application)
    lines = [str(len(numbers)), "0 0 0"]
    for task in sorted(application.tasks, key=lambda task: numbers[task.name]):
        lines.append(f"{numbers[task.name]} {task.cycles} {len(reads[task.name])}")
        lines += [f"  {numbers[item.producer]} {item.size_bytes}" for item in reads[task.name]]
    return "\n".join([*lines, f"{len(numbers) + 1} 0 0"])


def format_alibaba(application):
    numbers = number_tasks(application)
    return "\n".join(
        f"M{'_'.join(str(numbers[name]) for name in (task.name, *task.after))},"
        f"1,j_1,1,Terminated,1,{1 + task.cycles:.0f},100,0.2"
        for task in application.tasks
    )


WRITERS = {
    "native_json": format_native_json,
    "native_yaml": format_native_yaml,
    "dagbench": format_dagbench,
    "wfformat": format_wfformat,
    "flat_wfformat": format_flat_wfformat,
    "dax": format_dax,
    "pegasus_yaml": format_pegasus_yaml,
    "dot": format_dot,
    "mrlco": format_mrlco,
    "networkx_dot": format_networkx_dot,
    "weight_dot": format_weight_dot,
    "node_link": format_node_link,
    "graphml": format_graphml,
    "gml": format_gml,
    "stg": format_stg,
    "alibaba": format_alibaba,
}
