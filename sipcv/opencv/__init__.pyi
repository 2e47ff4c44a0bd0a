from .bow import BOWImgDescriptorExtractor as BOWImgDescriptorExtractor
from .bow import BOWKMeansTrainer as BOWKMeansTrainer
from .matcher import BFMatcher as BFMatcher
from .matcher import BFMatcher_create as BFMatcher_create
from .sift import SIFT as SIFT
from .sift import SIFT_create as SIFT_create
from .surf import SURF as SURF
from .surf import SURF_create as SURF_create
