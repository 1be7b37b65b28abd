from desk import views
from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path

urlpatterns = [
    path("", views.tickets, name="tickets"),
    path("orders/<int:order_id>/refund/", views.ask_for_refund, name="refund"),
    path("accounts/login/", LoginView.as_view()),
    path("accounts/logout/", LogoutView.as_view(next_page="tickets"), name="logout"),
    path("admin/", admin.site.urls),
    path("agents/", include("agentseek.urls")),
]
