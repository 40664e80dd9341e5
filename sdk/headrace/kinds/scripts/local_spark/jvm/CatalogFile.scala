package headrace.spark

import java.net.URI
import java.nio.file.{Files, Path}
import java.nio.file.StandardCopyOption.ATOMIC_MOVE
import java.nio.file.StandardOpenOption.{CREATE, SYNC, TRUNCATE_EXISTING, WRITE}
import java.util.UUID

import com.fasterxml.jackson.databind.ObjectMapper
import com.fasterxml.jackson.module.scala.DefaultScalaModule
import org.apache.hadoop.fs.{Path => HadoopPath}
import org.apache.spark.sql.catalyst.{FunctionIdentifier, TableIdentifier}
import org.apache.spark.sql.catalyst.catalog._
import org.apache.spark.sql.types.{DataType, StructType}

// The file's format. It is ours and not Spark's, so that it outlasts an upgrade of Spark.
case class StoredDatabase(
    name: String, comment: String, location: String, properties: Map[String, String],
    tables: Seq[StoredTable], functions: Seq[StoredFunction])
case class StoredTable(
    name: String, kind: String, format: Option[String], location: Option[String], schema: String,
    options: Map[String, String], properties: Map[String, String], partitionedBy: Seq[String],
    buckets: Option[BucketSpec], query: Option[String], comment: Option[String], created: Long)
case class StoredFunction(name: String, className: String, resources: Seq[(String, String)])

/** Reads and writes the catalog's folder. The caller holds its lock. */
object CatalogFile {
  private val folder = FolderLock.folder
  private val file = folder.resolve("catalog.json")
  private val versionFile = folder.resolve("version")
  private val json = new ObjectMapper().registerModule(DefaultScalaModule)
  // Locations inside the folder are stored relative to it, so that it can be moved.
  private val base = new URI("file", null, s"$folder/", null)

  def version(): String = if (Files.exists(versionFile)) new String(Files.readAllBytes(versionFile)) else ""

  def loadInto(catalog: InMemoryCatalog, default: CatalogDatabase): Unit = if (Files.exists(file)) {
    for (db <- json.readValue(file.toFile, classOf[Array[StoredDatabase]])) {
      // In two steps, as creating it would reach for its location, which this task may not have.
      catalog.createDatabase(default.copy(name = db.name), ignoreIfExists = true)
      catalog.alterDatabase(CatalogDatabase(db.name, db.comment, base.resolve(db.location), db.properties))
      db.tables.foreach(table => catalog.createTable(restored(db.name, table), ignoreIfExists = false))
      db.functions.foreach(function => catalog.createFunction(db.name, restored(db.name, function)))
    }
  }

  /** Gives the new version. It changes first, so that no crash hides a change from other tasks. */
  def save(catalog: InMemoryCatalog): String = {
    val databases = catalog.listDatabases().map(catalog.getDatabase).map(stored(catalog, _))
    val (version, unfinished) = (UUID.randomUUID.toString, folder.resolve("unfinished"))
    Files.write(versionFile, version.getBytes)
    Files.write(unfinished, json.writeValueAsBytes(databases), CREATE, WRITE, TRUNCATE_EXISTING, SYNC)
    Files.move(unfinished, file, ATOMIC_MOVE)
    link(databases)
    version
  }

  /** `tables/CATALOG.SCHEMA.TABLE` leads to each table's files, for triggers and other readers. */
  private def link(databases: Seq[StoredDatabase]): Unit = {
    val links = Files.createDirectories(folder.resolve("tables"))
    val wanted: Map[Path, Path] = (for {
      db <- databases
      table <- db.tables
      location <- table.location
      files <- MappedPaths.local(new HadoopPath(base.resolve(location)))
      name = s"${Names.catalogOf(db.name)}.${Names.schemaOf(db.name)}.${table.name}"
      if !name.contains("/")
    } yield links.resolve(name) -> (if (files.startsWith(folder)) links.relativize(files) else files)).toMap
    for (link <- links.toFile.listFiles.map(_.toPath) if Files.isSymbolicLink(link)) {
      if (!wanted.get(link).contains(Files.readSymbolicLink(link))) Files.delete(link)
    }
    for ((link, files) <- wanted if !Files.isSymbolicLink(link)) Files.createSymbolicLink(link, files)
  }

  private def stored(catalog: InMemoryCatalog, db: CatalogDatabase): StoredDatabase = {
    val tables = catalog.getTablesByName(db.name, catalog.listTables(db.name)).map { table =>
      StoredTable(
        table.identifier.table, table.tableType.name, table.provider,
        table.storage.locationUri.map(base.relativize(_).toString), table.schema.json,
        table.storage.properties, table.properties, table.partitionColumnNames,
        table.bucketSpec, table.viewText, table.comment, table.createTime)
    }
    val functions = catalog.listFunctions(db.name, "*").map(catalog.getFunction(db.name, _)).map { it =>
      val resources = it.resources.map(each => each.resourceType.resourceType -> each.uri)
      StoredFunction(it.identifier.funcName, it.className, resources)
    }
    val location = base.relativize(db.locationUri).toString
    StoredDatabase(db.name, db.description, location, db.properties, tables, functions)
  }

  private def restored(db: String, table: StoredTable) = CatalogTable(
    identifier = TableIdentifier(table.name, Some(db), Some(Names.SparkCatalog)),
    tableType = CatalogTableType.tableTypes.find(_.name == table.kind).get,
    storage = CatalogStorageFormat.empty
      .copy(locationUri = table.location.map(base.resolve), properties = table.options),
    schema = DataType.fromJson(table.schema).asInstanceOf[StructType],
    provider = table.format,
    partitionColumnNames = table.partitionedBy,
    bucketSpec = table.buckets,
    createTime = table.created,
    properties = table.properties,
    viewText = table.query,
    comment = table.comment)

  private def restored(db: String, function: StoredFunction) = CatalogFunction(
    FunctionIdentifier(function.name, Some(db), Some(Names.SparkCatalog)),
    function.className,
    function.resources.map { case (kind, uri) => FunctionResource(FunctionResourceType.fromString(kind), uri) })
}
