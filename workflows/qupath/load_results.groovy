// Load wsi-pipeline's results into the open image, or with Run > Run for project into many. For QuPath 0.5 and later.
// It can be run again, also after a new model: it adds nothing twice, and removes only its own untouched objects.
import com.google.gson.Gson
import groovy.io.FileType
import java.awt.geom.Rectangle2D
import qupath.lib.common.GeneralTools
import qupath.lib.io.PathIO

def results = new File(args ? args[0] : "/path/to/results")

def gson = new Gson()
def imageData = getCurrentImageData()
def server = imageData.getServer()
def hierarchy = imageData.getHierarchy()
def slide = GeneralTools.toPath(server.getURIs().first())
if (slide == null)
    throw new IOException("This image is not a file on a disk")

// The result made from this very path, or else the only one made from a file of this name.
def fileName = { String path -> path.tokenize("/\\").last() }
def summaries = [:]
results.eachFileRecurse(FileType.FILES) { file ->
    if (file.name == "summary.json")
        summaries[file.parentFile] = gson.fromJson(file.getText("UTF-8"), Map)
}
def matches = summaries.findAll { it.value.source == slide.toString() } ?:
    summaries.findAll { it.value.source && fileName(it.value.source) == fileName(slide.toString()) }
if (matches.size() != 1)
    throw new IOException("${matches.size()} results under ${results} are of ${slide}, and exactly one must be")
def folder = matches.keySet().first()
def summary = matches[folder]
if (!summary.assessment)
    throw new IOException("${slide} has no result: ${summary.error}")
def (width, height) = summary.slide.size
def (left, top) = summary.slide.origin
def isUncropped = server.getWidth() == width && server.getHeight() == height
if (left + server.getWidth() > width || top + server.getHeight() > height)
    throw new IOException("The results in ${folder} do not fit this image" + (isUncropped ? "; run with --no-crop" : ""))
if (!summary.settings.crop && !isUncropped)
    throw new IOException("QuPath crops this image, so make its results without --no-crop")

// What was loaded is kept with the image. Without it, a deleted detection could not be told from one never shown.
def record = gson.fromJson(imageData.getProperty("wsi-pipeline") ?: "{}", Map)
if (record.fingerprint && record.fingerprint != summary.fingerprint)
    throw new IOException("The results in ${folder} are of another slide than those loaded before")
def loaded = new LinkedHashMap(record.loaded ?: [:])

def idOf = { it.getID().toString() }
def boxOf = { object ->
    def roi = object.getROI()
    [roi.getBoundsX(), roi.getBoundsY(), roi.getBoundsX() + roi.getBoundsWidth(), roi.getBoundsY() + roi.getBoundsHeight()]
}
def coincide = { first, second -> (0..3).every { Math.abs(first[it] - second[it]) <= 0.1 } }
def rectangleOf = { box -> new Rectangle2D.Double(box[0], box[1], box[2] - box[0], box[3] - box[1]) }
def areaOf = { it.isEmpty() ? 0 : it.getWidth() * it.getHeight() }
def isSameCell = { first, second ->
    def common = areaOf(first.createIntersection(second))
    common >= 0.5 * (areaOf(first) + areaOf(second) - common)
}

def present = hierarchy.getAllObjects(false).collectEntries { [idOf(it), it] }
if (loaded && !loaded.keySet().any { present.containsKey(it) }) {
    // Deleting them all clears the view. That rejects none, and takes back nothing that is in the log.
    loaded.clear()
    record.remove("image")
}
def untouched = loaded.findAll { id, was ->
    def object = present[id]
    object != null && object.getPathClass()?.toString() == was.name && coincide(boxOf(object), was.box) &&
        !object.getName() && !object.isLocked()
}.keySet().collect { present[it] }
untouched.each { loaded.remove(idOf(it)); present.remove(idOf(it)) }
def settled = loaded.values().collect { rectangleOf(it.box) }

def added = []
for (object in PathIO.readObjects(new File(folder, "detections.geojson"))) {
    def id = idOf(object)
    def box = boxOf(object)
    if (object.getName() == "Could not be read") {
        if (!present.values().any { it.getName() == object.getName() && coincide(boxOf(it), box) })
            added << object
    } else if (!loaded.containsKey(id) && !settled.any { isSameCell(it, rectangleOf(box)) }) {
        loaded[id] = [name: object.getPathClass().toString(), box: box, model: summary.model.digest]
        if (!present.containsKey(id))  // it is, if the file was dragged in before
            added << object
    }
}
hierarchy.removeObjects(untouched, true)
hierarchy.addObjects(added)
imageData.setProperty("wsi-pipeline", gson.toJson([
    image: record.image ?: UUID.randomUUID().toString(), fingerprint: summary.fingerprint, source: summary.source,
    model: summary.model.digest, origin: summary.slide.origin, mpp: summary.slide.mpp[0],
    mpp_override: summary.settings.mpp, loaded: loaded,
]))
imageData.setChanged(true)

println "${slide.fileName}: ${summary.status}; ${added.size()} object(s) loaded, ${settled.size()} of your corrections kept"
summary.assessment.flags.each { println "  ${it}" }
