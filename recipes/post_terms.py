"""The term groups of the bundled post model, in the syntax of `TermMatcher`.

The terms of a group share their weights, which transfers what is fitted on English, Italian and Tagalog posts to other
languages. The lists are model-written from general knowledge of each language, and no native speaker has checked them.
"""

from sipcv.pipelines.posts.terms import FLOOD_TERMS

_FLOOD_TERMS_BY_LANGUAGE = {
    "English": "under water, burst its banks, burst their banks, broke its banks, levee breach*, water logg*",
    "English phrases": "rising water*, water is rising, waters rising, water rising, river is rising, overflowed",
    "English depths": "waist deep, waist-deep, chest deep, chest-deep, neck deep, neck-deep, knee-deep water",
    "English ingress": "water entering, water entered, water has entered, water is entering, water is coming in",
    "English levels": "is underwater, are underwater, water up to, overtop*, sandbag*",
    "English negations": "-no flooding, -not flooded",
    "English figures of speech": "-flooded with email*, -flooded with messages, -flooded with calls, -flood of tears",
    "French": "*inond*, crue, crues, sous les eaux, sous l'eau, montée des eaux, l'eau monte",
    "Italian": "*alluvion*, allagat*, allagament*, esond*, straripa*, sott'acqua, acqua alta, nubifragi*",
    "Portuguese": "*enchente*, alagament*, alagad*, alagou, inundaç*, inundou, enxurrada*, cheias, transbord*",
    "Spanish and Catalan": "inundó, desbordó, bajo el agua, aluvión, agua sube, sube el agua, aiguat*, riuada*",
    "German": "unter wasser, vollgelaufen*, über die ufer, wasser steigt",
    "Dutch": "overstrom*, overstroom*, *wateroverlast*, hoogwater*, watersnood*, ondergelopen, onder water",
    "Nordic": "översvämm*, översvämn*, oversvøm*, stormflod*, flommen, tulva*, tulvi*",
    "Polish, Czech and Slovak": "powódź*, powodzi*, podtopi*, zalane, zalana, povodeň, povodn*, záplav*, zatopen*",
    "South Slavic": "poplav*, поплав*",
    "East Slavic and Bulgarian": "наводнен*, паводо*, паводк*, затопл*, затопил*, подтопл*, повінь, повені, підтопл*",
    "Hungarian, Baltic and Albanian": "árvíz*, plūdi, potvyn*, përmbyt*",
    "Greek": "πλημμυρ*",
    "Turkish": "sel felaket*, sel bask*, sel sular*, su bask*, su bastı, taşkın*",  # noqa: RUF001
    "Indonesian and Malay": "*banjir*, terendam",
    "Tagalog": "baha, bahang, bumabaha, bumaha, binaha, binabaha, pagbaha*",
    "Vietnamese": "lũ lụt, ngập lụt, lũ quét, ngập nước, mưa lũ",
    "Swahili, Hausa and Somali": "mafuriko, ambaliya*, fatahaad*",
    "Arabic, Persian and Urdu": "*فيضان*, *سيول*, *سیلاب*, سیل",
    "Hebrew": "*שיטפון*, *שיטפונות*, *הצפות*",
    "Hindi, Marathi and Nepali": "*बाढ़*, *बाढी*, *जलभराव*, *महापूर*, *डुबान*",
    "Bengali and Assamese": "*বন্যা*, *প্লাবিত*, *বানপানী*",
    "Dravidian": "*வெள்ளம்*, *வெள்ளத்*, *വെള്ളപ്പൊക്ക*, *പ്രളയ*, *వరద*, *ಪ್ರವಾಹ*",
    "Sinhala, Thai and Burmese": "*ගංවතුර*, *น้ำท่วม*, *อุทกภัย*, *ရေကြီး*",
    "Chinese and Japanese": "*洪水*, *洪灾*, *水灾*, *水災*, *淹水*, *内涝*, *浸水*, *冠水*, *氾濫*",
    "Korean": "*홍수*, *침수*",
}
_RESCUE_TERMS = """
    rescu*, evacu*, trapped, stranded, marooned, displaced, sos, evaku*, ewaku*, gerettet, rettung*, eingeschlossen
    rescat*, atrapad*, resgat*, ilhad*, desabrigad*, secour*, sinistré*, sfollat*, soccors*, saklolo, lumikas
    mengungsi, pengungsi*, terjebak, эвакуа*, need help, please help, pls help, send help, hilfe, socorro, aiuto, tolong
"""
_CASUALTY_TERMS = """
    dead, death*, died, killed, kills, missing, drown*, morti, morto, vittime, dispers*, muert*, desaparecid*, mortos
    morts, disparu*, tote, toten, vermisst*, patay, nasawi, tewas, погиб*
"""
_WATER_TERMS = """
    water, waters, river, rivers, creek, dam, levee, wasser, fluss, pegel*, deich*, agua, aguas, acqua, fiume, eau
    eaux, rivière, fleuve, tubig, ilog, sungai, вода, воды
"""
_RAIN_TERMS = """
    rain, rains, raining, rainfall, downpour*, torrential, monsoon*, starkregen*, regen, unwetter*, lluvia*, chuva*
    pluie*, pioggia, piogge, maltempo, ulan, hujan, ливень, ливни
"""
_SYMPATHY_TERMS = """
    pray*, thoughts, god, bless*, condolence*, solidari*, preghier*, abbraccio, vicinanza, oracion*, oraç*, dios, deus
    prière*, pensées, gedanken, beten, dasal, doa
"""
_OTHER_HAZARD_TERMS = """
    fire, fires, *wildfire*, bushfire*, *earthquake*, quake*, drought*, explosion*, shooting, incendi*, terremoto*
    sismo*, séisme*, erdbeben*, waldbrand*, gempa, kebakaran, lindol, sunog
"""

TERM_GROUPS = (
    "\n".join([FLOOD_TERMS, *_FLOOD_TERMS_BY_LANGUAGE.values()]),
    _RESCUE_TERMS,
    _CASUALTY_TERMS,
    _WATER_TERMS,
    _RAIN_TERMS,
    _SYMPATHY_TERMS,
    _OTHER_HAZARD_TERMS,
)
