from django.contrib.admin import apps


class AdminConfig(apps.AdminConfig):
    default_site = "kandev.auth.admin_site.AdminSite"
