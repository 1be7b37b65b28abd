"""The project that this process serves."""

from pathlib import Path

from django.conf import settings

from agentseek.core.config.file import FILE_NAME, Config, apply_env, load_config, parse_config
from agentseek.core.config.options import options

# From the project's folder: the SQLite file that a project uses when it is given no database.
LOCAL_DATABASE = Path(".agentseek", "db.sqlite3")

_current: Config | None = None


def project() -> Config:
    global _current
    if _current is None:
        source, base = options().config, _base_folder()
        if isinstance(source, dict):
            config = parse_config(source, base / FILE_NAME)
        else:
            config = load_config(base / source)
        # Only a host comes this way. Our own settings have chosen the project, and applied its env.
        if config.env:
            apply_env(config)
        _current = config
    return _current


def has_project() -> bool:
    source = options().config
    return _current is not None or isinstance(source, dict) or (_base_folder() / source).exists()


def _base_folder() -> Path:
    return Path(getattr(settings, "BASE_DIR", ".")).resolve()


def use_project(config: Config) -> None:
    global _current
    _current = config


def chosen_project() -> Config | None:
    """The project, if one was chosen or read already. It never reads Django's settings."""
    return _current


def is_standalone() -> bool:
    """False inside an existing Django project, which has URLs and settings of its own."""
    return getattr(settings, "ROOT_URLCONF", None) == "agentseek.site_urls"


def data_folder(project_folder: Path) -> Path:
    """Where the database, the secret key and the locks live. It is made on first use."""
    folder = project_folder / LOCAL_DATABASE.parent
    if not folder.is_dir():
        folder.mkdir(mode=0o700, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return folder
