COMPILER: str

class Watch:
    def cancel(self) -> None: ...
