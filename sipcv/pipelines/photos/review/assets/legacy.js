// Migration of the annotations of release 0.1.0, which stored one label per key: "sipcv\n<table>\n<concept>\n<path>".

function migrateLegacyAnnotations(storage) {
  const keyPrefix = `sipcv\n${report.tablePath}\n`;
  for (const key of Object.keys(storage).filter((key) => key.startsWith(keyPrefix))) {
    const [conceptName, path] = key.slice(keyPrefix.length).split("\n");
    const photo = getPhotoByPath(path);
    const labels = mergeAnswers(getAnswers(photo), [[conceptName, Number(storage.getItem(key))]]);
    saveAnnotation(photo.id, { ...annotations.get(photo.id), path, labels });
    if (isStorageAvailable) storage.removeItem(key);
  }
}
