"""Where a commit's submodules come from."""

from typing import Final

from executors.git.trees import Tree

_PREFIX: Final = "submodule."


async def submodule_urls(tree: Tree, parent_url: str) -> dict[str, str]:
    """The URL for each path in .gitmodules. It is only ever looked up, and never given to git."""
    settings = await tree.settings(".gitmodules")
    names = (key.removesuffix(".path") for key in settings if key.startswith(_PREFIX) and key.endswith(".path"))
    return {
        settings[f"{name}.path"].rstrip("/"): _resolve(settings.get(f"{name}.url", ""), parent_url) for name in names
    }


def _resolve(url: str, parent: str) -> str:
    """As in git, `../lib.git` is beside the parent. It cannot climb out of the parent's host."""
    if not url.startswith(("./", "../")):
        return url
    if "://" not in parent and ":" in parent:
        parent = "ssh://" + parent.replace(":", "/", 1)
    scheme, _, address = parent.rpartition("://")
    host, *folders = address.rstrip("/").split("/")
    for part in url.split("/"):
        if part == "..":
            folders = folders[:-1]
        elif part not in ("", "."):
            folders.append(part)
    return "/".join([f"{scheme}://{host}" if scheme else host, *folders])
