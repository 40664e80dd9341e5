package headrace.spark

import org.apache.hadoop.conf.Configuration
import org.apache.spark.SparkConf
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.catalog._
import org.apache.spark.sql.types.StructType

object SharedCatalog {
  private val lock = new FolderLock("catalog.lock")

  /** Spark has no setting for a catalog of one's own. Code that asked for Hive's keeps that. */
  def install(spark: SparkSession): Unit = synchronized {
    val holder = spark.sharedState.externalCatalog
    if (holder.unwrapped.getClass == classOf[InMemoryCatalog]) {
      val context = spark.sparkContext
      val default = holder.getDatabase(SessionCatalog.DEFAULT_DATABASE)
      val field = classOf[ExternalCatalogWithListener].getDeclaredField("delegate")
      field.setAccessible(true)
      field.set(holder, new SharedCatalog(context.getConf, context.hadoopConfiguration, default))
    }
  }
}

/**
 * Spark's in-memory catalog, kept in a file. The file is locked for one call at a time, whereas
 * Spark's embedded Hive metastore would keep every other task out until this one ends.
 */
class SharedCatalog(conf: SparkConf, hadoop: Configuration, default: CatalogDatabase)
    extends InMemoryCatalog(conf, hadoop) {
  private var memory: InMemoryCatalog = _
  private var version: Option[String] = None

  private def read[T](action: InMemoryCatalog => T): T = SharedCatalog.lock {
    val stored = CatalogFile.version()
    if (!version.contains(stored)) {
      memory = new InMemoryCatalog(conf, hadoop)
      memory.createDatabase(default, ignoreIfExists = true)
      CatalogFile.loadInto(memory, default)
      version = Some(stored)
    }
    action(memory)
  }

  private def write(action: InMemoryCatalog => Unit): Unit = read { catalog =>
    version = None // if this fails half way, the file is read again
    action(catalog)
    version = Some(CatalogFile.save(catalog))
  }

  override def createDatabase(db: CatalogDatabase, ignoreIfExists: Boolean): Unit = write { catalog =>
    val isAssumed =
      catalog.databaseExists(db.name) && catalog.getDatabase(db.name).properties.contains(Names.Assumed)
    if (isAssumed) catalog.alterDatabase(db) else catalog.createDatabase(db, ignoreIfExists)
  }
  override def dropDatabase(db: String, ignoreIfNotExists: Boolean, cascade: Boolean): Unit =
    write(_.dropDatabase(db, ignoreIfNotExists, cascade))
  override def alterDatabase(db: CatalogDatabase): Unit = write(_.alterDatabase(db))
  override def getDatabase(db: String) = read(_.getDatabase(db))
  override def databaseExists(db: String) = read(_.databaseExists(db))
  override def listDatabases() = read(_.listDatabases())
  override def listDatabases(pattern: String) = read(_.listDatabases(pattern))

  override def createTable(table: CatalogTable, ignoreIfExists: Boolean): Unit =
    write(_.createTable(table, ignoreIfExists))
  override def dropTable(db: String, table: String, ignoreIfNotExists: Boolean, purge: Boolean): Unit =
    write(_.dropTable(db, table, ignoreIfNotExists, purge))
  override def renameTable(db: String, from: String, to: String): Unit =
    write(_.renameTable(db, from, to))
  override def alterTable(table: CatalogTable): Unit = write(_.alterTable(table))
  override def alterTableSchema(db: String, table: String, schema: StructType): Unit =
    write(catalog => catalog.alterTable(catalog.getTable(db, table).copy(schema = schema)))
  override def alterTableDataSchema(db: String, table: String, schema: StructType): Unit =
    write(_.alterTableDataSchema(db, table, schema))
  override def alterTableStats(db: String, table: String, stats: Option[CatalogStatistics]): Unit =
    read(_.alterTableStats(db, table, stats)) // they are not stored
  override def getTable(db: String, table: String) = read(_.getTable(db, table))
  override def getTablesByName(db: String, tables: Seq[String]) = read(_.getTablesByName(db, tables))
  override def tableExists(db: String, table: String) = read(_.tableExists(db, table))
  override def listTables(db: String) = read(_.listTables(db))
  override def listTables(db: String, pattern: String) = read(_.listTables(db, pattern))
  override def listViews(db: String, pattern: String) = read(_.listViews(db, pattern))

  override def createFunction(db: String, function: CatalogFunction): Unit =
    write(_.createFunction(db, function))
  override def dropFunction(db: String, name: String): Unit = write(_.dropFunction(db, name))
  override def alterFunction(db: String, function: CatalogFunction): Unit =
    write(_.alterFunction(db, function))
  override def renameFunction(db: String, from: String, to: String): Unit =
    write(_.renameFunction(db, from, to))
  override def getFunction(db: String, name: String) = read(_.getFunction(db, name))
  override def functionExists(db: String, name: String) = read(_.functionExists(db, name))
  override def listFunctions(db: String, pattern: String) = read(_.listFunctions(db, pattern))
}
