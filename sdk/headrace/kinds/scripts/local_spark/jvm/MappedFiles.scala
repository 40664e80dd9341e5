package headrace.spark

import java.io.{File, FileNotFoundException, IOException}
import java.net.URI
import java.nio.file.{Paths, Path => LocalPath}

import com.fasterxml.jackson.databind.ObjectMapper
import com.fasterxml.jackson.module.scala.DefaultScalaModule
import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs._
import org.apache.hadoop.fs.permission.FsPermission

/** The `[databricks.paths]` setting, with each spelling of a path as a key of its own. */
object MappedPaths {
  private val targets = new ObjectMapper().registerModule(DefaultScalaModule)
    .readValue(sys.props("spark.headrace.paths"), classOf[Map[String, String]])
    .toSeq.sortBy(-_._1.length)

  private def isLocal(path: Path) = Option(path.toUri.getScheme).forall(_ == "file")

  private def target(path: Path): Option[String] = {
    val written = if (isLocal(path)) path.toUri.getPath else path.toString
    targets.collectFirst {
      case (start, place) if s"$written/".startsWith(s"$start/") => place + written.drop(start.length)
    }
  }

  /** Where its files are on this machine, if they are. */
  def local(path: Path): Option[LocalPath] =
    target(path).orElse(Some(path.toUri.getPath).filter(_ => isLocal(path)))
      .filterNot(_.contains("://")).map(Paths.get(_))

  /** None for an ordinary local path. */
  def mapped(path: Path): Option[File] = target(path) match {
    case Some(url) if url.contains("://") =>
      throw new IOException(s"$path is mapped to $url, but Spark can use only a mapping to a folder.")
    case None if !isLocal(path) || isInMissingVolume(path) =>
      throw new IOException(
        s"$path is in a workspace. Map it, or a folder above it, in headrace.toml: [databricks.paths]")
    case found => found.map(new File(_))
  }

  private def isInMissingVolume(path: Path) = path.toUri.getPath.split("/").toSeq match {
    case Seq("", "Volumes", catalog, _, _, _*) => !new File("/Volumes", catalog).exists
    case _ => false
  }
}

/** Local files, some of them under the names that they have in a workspace. */
class RawMappedFiles extends RawLocalFileSystem {
  private var uri: URI = _

  override def initialize(name: URI, conf: Configuration): Unit = {
    super.initialize(name, conf)
    uri = new URI(name.getScheme, Option(name.getAuthority).getOrElse(""), "/", null, null)
  }

  override def getUri: URI = Option(uri).getOrElse(super.getUri) // the constructor asks too

  override def pathToFile(path: Path): File = mapped(path).getOrElse(super.pathToFile(path))

  // Hadoop's own would give the local name, which Spark does not see as part of the folder it listed.
  override def getFileStatus(path: Path): FileStatus = mapped(path).fold(super.getFileStatus(path)) { file =>
    if (!file.exists) throw new FileNotFoundException(s"$path does not exist. It is mapped to $file.")
    val blockSize = getDefaultBlockSize(path)
    new FileStatus(file.length, file.isDirectory, 1, blockSize, file.lastModified, makeQualified(path))
  }

  override def listStatus(path: Path): Array[FileStatus] =
    if (mapped(path).exists(_.isFile)) Array(getFileStatus(path)) else super.listStatus(path)

  override def getFileLinkStatus(path: Path): FileStatus =
    if (mapped(path).isEmpty) super.getFileLinkStatus(path) else getFileStatus(path)

  // Hadoop's own would also make the folders above the one that is mapped.
  override def mkdirs(path: Path): Boolean = mapped(path).fold(super.mkdirs(path))(make)

  override def mkdirs(path: Path, permission: FsPermission): Boolean =
    mapped(path).fold(super.mkdirs(path, permission))(make)

  private def make(folder: File) = folder.mkdirs() || folder.isDirectory

  private def mapped(path: Path) = MappedPaths.mapped(makeQualified(path))
}

/** For `fs.SCHEME.impl`. */
class MappedFiles extends LocalFileSystem(new RawMappedFiles)

/** For `fs.AbstractFileSystem.SCHEME.impl`, through which Delta and streams commit. */
class MappedFs(uri: URI, conf: Configuration) extends ChecksumFs(new RawMappedFs(uri, conf))

class RawMappedFs(uri: URI, conf: Configuration)
    extends DelegateToFileSystem(uri, new RawMappedFiles, conf, uri.getScheme, false) {
  override def getUriDefaultPort: Int = -1

  override def isValidName(name: String): Boolean = true

  // Hadoop looks for the new name and then renames. Two tasks that commit to one Delta table could
  // both find it free, and the second would replace the first one's commit.
  override def renameInternal(from: Path, to: Path, overwrite: Boolean): Unit =
    RawMappedFs.lock(super.renameInternal(from, to, overwrite))
}

object RawMappedFs {
  private val lock = new FolderLock("commit.lock")
}
