package headrace.spark

import java.nio.channels.FileChannel
import java.nio.file.{Files, Path, Paths}
import java.nio.file.StandardOpenOption.{CREATE, WRITE}

/** Keeps out other threads, and the other tasks that use the catalog's folder. */
class FolderLock(name: String) {
  def apply[T](action: => T): T = synchronized {
    val file = Files.createDirectories(FolderLock.folder).resolve(name)
    val channel = FileChannel.open(file, CREATE, WRITE)
    try {
      channel.lock()
      action
    } finally channel.close()
  }
}

object FolderLock {
  val folder: Path = Paths.get(sys.props("spark.headrace.catalog"))
}
