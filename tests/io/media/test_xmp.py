import pytest

from sipcv.io.media.xmp import parse_xmp_properties

PACKET = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description tiff:Make="Camera" exif:GPSLatitude = '30,2.1S'>
    <!-- exif:GPSLongitude="1,0E" -->
    <exif:GPSLongitude> 51,13&#44;48W </exif:GPSLongitude>
    <exif:GPSLatitude>1,0N</exif:GPSLatitude>
  </rdf:Description>
</rdf:RDF></x:xmpmeta>
<?xpacket end="w"?>"""


@pytest.mark.parametrize(
    "packet",
    [
        PACKET,
        PACKET.encode(),
        b"\0 " + PACKET.encode() + b"\0\0",
        PACKET.encode().replace(b"Camera", b"Cam\xe9ra\0"),
        PACKET.partition("</rdf:Description>")[0],
    ],
    ids=["str", "bytes", "padded", "invalid characters", "truncated"],
)
def test_parse_xmp_properties_returns_first_attribute_or_element_value(packet):
    assert parse_xmp_properties(packet, ["exif"]) == {"gpslatitude": "30,2.1S", "gpslongitude": "51,13,48W"}


def test_parse_xmp_properties_does_not_expand_entities():
    packet = '<!DOCTYPE x [<!ENTITY a "1"><!ENTITY b "&a;&a;">]><exif:GPSLatitude>&b;</exif:GPSLatitude>'
    assert parse_xmp_properties(packet, ["exif"]) == {}
