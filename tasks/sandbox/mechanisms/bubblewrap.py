"""Linux namespaces, through bubblewrap. The sandbox has only the listed files, its own processes, and no network."""

from pathlib import Path

from django.conf import settings

from tasks.sandbox.file_policy import Access, ResolvedPolicy

_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_REMEDY = (
    "Run `echo 'abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }' "
    "| sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap`."
)


class Bubblewrap:
    program = "bwrap"
    has_pid_namespace = True

    def build_arguments(self, policy: ResolvedPolicy, *, is_resident: bool) -> list[str]:
        size = ("--size", str(settings.KANDEV_SANDBOX_TMP_MB * 2**20))
        arguments = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL"]
        arguments += ["--as-pid-1" if is_resident else "--die-with-parent", "--proc", "/proc", "--dev", "/dev"]
        arguments += [*size, "--tmpfs", "/tmp", *size, "--tmpfs", "/dev/shm", "--symlink", "../tmp", "/var/tmp"]
        empty_directories = ["/dev", "/"]  # Each is a tmpfs without a size limit.
        for path, access in policy.rules.items():
            if access is not Access.NONE:
                arguments += ["--bind" if access is Access.WRITE else "--ro-bind", path, path]
            elif Path(path).is_dir():
                arguments += ["--tmpfs", path]
                empty_directories.append(path)
            else:
                arguments += ["--ro-bind", "/dev/null", path]
        for location, target in policy.links.items():
            arguments += ["--symlink", target, location]
        for path in empty_directories:
            arguments += ["--remount-ro", path]
        return [*arguments, "--chdir", "/", "--"]

    def get_temporary_directory(self, home_directory: str) -> str:
        return "/tmp"

    def format_remedy(self, *, is_installed: bool) -> str:
        if not is_installed:
            return "Install bubblewrap 0.8 or later: `sudo apt-get install bubblewrap`, or your system's equivalent."
        if _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1":
            return _APPARMOR_REMEDY
        return (
            "Allow user namespaces: `sudo sysctl -w user.max_user_namespaces=15000`. "
            "A container needs `--security-opt seccomp=unconfined --security-opt systempaths=unconfined`."
        )
