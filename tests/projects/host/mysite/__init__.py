from celery import Celery

celery = Celery("mysite", broker="memory://", fixups=[])
celery.set_default()
