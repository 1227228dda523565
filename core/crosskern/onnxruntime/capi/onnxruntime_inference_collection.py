from ..binding import IOBinding
from ..session import InferenceSession
from ..values import OrtValue

Session = InferenceSession
