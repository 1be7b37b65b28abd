from ninja import Router

router = Router()


def prepare_ui() -> None:
    pass
