"""Bounds checking for SIMD kernels: `enable_bounds_checks` makes every out-of-range vector access raise IndexError.

It must be called before any kernel is compiled, so it requires a separate process with an empty cache directory.
"""

import io
import itertools

import numba
import numpy as np
from helpers import CHINA, GREY, ROOT
from llvmlite import ir
from numba.core import cgutils
from PIL import Image

import sipcv
from sipcv import bow, features, sip
from sipcv._compute import simd
from sipcv.features._surf import gathers
from sipcv.io.media.jpeg_reduced import parse_jpeg
from sipcv.io.media.jpeg_scans import remove_scans
from sipcv.networks._native.convolution import PlaneEmitter
from sipcv.sip.cell_shuffles import ArrayAccessor

ADDRESS_TYPE = ir.IntType(64)


def emit_array_bounds(context, builder, array_type, value):
    """Return the context and the start and end addresses of an array."""
    array = context.make_array(array_type)(context, builder, value)
    start = builder.ptrtoint(array.data, ADDRESS_TYPE)
    end = builder.add(start, builder.mul(array.nitems, array.itemsize))
    return context, start, end


def emit_bounds_check(builder, bounds, address, llvm_type):
    context, array_start, array_end = bounds
    start = builder.ptrtoint(address, ADDRESS_TYPE)
    end = builder.add(start, ADDRESS_TYPE(context.get_abi_sizeof(llvm_type)))
    is_outside = builder.or_(builder.icmp_unsigned("<", start, array_start), builder.icmp_unsigned(">", end, array_end))
    with cgutils.if_unlikely(builder, is_outside):
        message = f"vector access out of bounds in {builder.function.name}"
        context.call_conv.return_user_exc(builder, IndexError, (message,))


def enable_bounds_checks():
    emit_address = simd.emit_address
    emit_load = simd.emit_load
    emit_store = simd.emit_store
    init_accessor = ArrayAccessor.__init__
    emit_pointer = ArrayAccessor._emit_pointer
    emit_plane_pointer = PlaneEmitter.emit_pointer

    def emit_checked_address(context, builder, signature, args):
        # An intrinsic always accesses the array of its most recent `emit_address` call.
        builder.bounds = emit_array_bounds(context, builder, signature.args[0], args[0])
        return emit_address(context, builder, signature, args)

    def emit_checked_load(builder, address, llvm_type):
        emit_bounds_check(builder, builder.bounds, address, llvm_type)
        return emit_load(builder, address, llvm_type)

    def emit_checked_store(builder, address, value):
        emit_bounds_check(builder, builder.bounds, address, value.type)
        return emit_store(builder, address, value)

    def init_checked_accessor(accessor, context, builder, array_type, array):
        init_accessor(accessor, context, builder, array_type, array)
        accessor.bounds = emit_array_bounds(context, builder, array_type, array)

    def emit_checked_pointer(accessor, *arguments):
        pointer = emit_pointer(accessor, *arguments)
        emit_bounds_check(accessor.builder, accessor.bounds, pointer, pointer.type.pointee)
        return pointer

    def emit_checked_plane_pointer(emitter, array, llvm_type, *indices):
        pointer = emit_plane_pointer(emitter, array, llvm_type, *indices)
        bounds = emit_array_bounds(emitter.context, emitter.builder, array._fe_type, array._getvalue())
        emit_bounds_check(emitter.builder, bounds, pointer, llvm_type)
        return pointer

    for module in (simd, gathers):
        assert module.emit_address is emit_address and module.emit_load is emit_load
        module.emit_address = emit_checked_address
        module.emit_load = emit_checked_load
    simd.emit_store = emit_checked_store
    PlaneEmitter.emit_pointer = emit_checked_plane_pointer
    ArrayAccessor.__init__ = init_checked_accessor
    ArrayAccessor._emit_pointer = emit_checked_pointer


@numba.njit
def _sum_vector(values, index):
    return simd.reduce_add(simd.load(values, index))


def is_load_in_bounds(index):
    """Return whether loading 16 lanes at `index` of a 20-element array passes the bounds check."""
    try:
        _sum_vector(np.zeros(20, np.float32), index)
    except IndexError:
        return False
    return True


def run_feature_kernels(grey, rgb):
    height, width = grey.shape
    corner_keypoints = list(itertools.product((0, width - 1), (0, height - 1), (2, 9, 40, 91.5, 120)))
    for upright in (False, True):
        features.sipf(grey, upright=upright, mask=grey > 40)
        features.surf(grey, upright=upright, extended=True, keypoints=corner_keypoints)
    features.match(features.sift(grey)[1], features.dense_sift(grey, 5)[1], cross_check=True)
    features.match(*[features.local_colour(rgb)[1]] * 2)  # Short descriptors use the floating-point search.
    features.sift(grey, keypoints=corner_keypoints)
    for cell in (1, 5, 8):
        features.colour_sipf(rgb, cell)
    features.patch_histograms(rgb, [(0, 0), (width, height)])


def run_sip_kernels(grey, rgb):
    for kernel in (np.ones((3, 3), int), np.ones((1, 9), int)):
        sip.from_spiral(sip.correlate(sip.to_spiral(grey), kernel), grey.shape)
        sip.single_pass(sip.to_tiles(grey, layer=2), kernel, tiled=True)
    for layer in (1, 2, 3):
        sip.gaussian(sip.to_tiles(rgb, layer=layer), 3, tiled=True)
        sip.pyramid(sip.to_tiles(grey / 255, layer=layer), tiled=True)
    for pixels, mode in itertools.product((grey, rgb, grey[:2, :3]), ("reflect", "constant")):
        image = sip.SpiralImage.from_array(pixels)
        results = [sip.gaussian(image, 2, mode=mode), sip.single_pass(image, np.ones((3, 5), int), mode=mode)]
        results += [sip.box_means(image, 11, mode=mode), sip.median(image, mode=mode), *sip.sobel(image, mode=mode)]
        for result in results + sip.pyramid(image):
            result.to_array()


def run_bow_kernels(feature_count, word_count):
    descriptor_sets = list(np.random.default_rng(0).random((7, 31, feature_count)))
    bow.WordHistogram(word_count).fit_transform(descriptor_sets)
    fisher_vectors = bow.FisherVector(word_count).fit_transform(descriptor_sets)
    bow.SVM(cv=0).fit(fisher_vectors, np.arange(7) % 2)


def run_jpeg_kernels():
    """Parse progressive JPEGs that are cut at any byte, or in which any one byte is replaced."""
    for mode in ("RGB", "L"):
        stream = io.BytesIO()
        Image.fromarray(CHINA[200:216, 200:216]).convert(mode).save(stream, "JPEG", progressive=True)
        data = stream.getvalue()
        variants = [data[:length] for length in range(len(data))]
        for offset, value in itertools.product(range(len(data)), (0, 1, 2, 4, 17, 64, 0xC2, 0xDA, 0xFF)):
            variants.append(data[:offset] + bytes([value]) + data[offset + 1 :])
        for variant, factor in itertools.product(variants, (1, 2, 4, 8)):
            if jpeg := parse_jpeg(variant):
                remove_scans(jpeg.data, jpeg.segments, factor, True)


def run_all_kernels():
    for height, width in [(24, 24), (33, 47), (63, 64), (130, 97), (427, 640), (25, 640)]:
        grey = GREY[-height:, -width:]
        rgb = CHINA[-height:, -width:]
        run_feature_kernels(grey, rgb)
        run_sip_kernels(grey, rgb)
    for feature_count, word_count in [(3, 5), (17, 16), (36, 70)]:
        run_bow_kernels(feature_count, word_count)
    sipcv.score([CHINA, CHINA[5:], np.pad(GREY, 90)], "classical")
    sipcv.score([CHINA, CHINA[5:, 7:]], ROOT / "tests" / "stored" / "format3" / "cascade.npz")
    sipcv.heat_map(CHINA)
    run_jpeg_kernels()
    print("done")
