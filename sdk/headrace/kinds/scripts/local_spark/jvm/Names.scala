package headrace.spark

import java.util.Locale

import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.catalog.CatalogDatabase

/**
 * Spark has one catalog that can hold Delta tables and views, and its names have two parts. So the
 * schema `dev.shop` is stored there as the database `dev__shop`, and `main.shop` as `shop`.
 */
object Names {
  val SparkCatalog = "spark_catalog"
  val MainCatalog = "main"
  /** The property of a schema that was made because a table in it was named. */
  val Assumed = "headrace.assumed"

  private val Unsafe = "[^a-z0-9_]|^_|_(?=_|$)|0(?=x)".r
  private val Escaped = "0x([0-9a-f]{4})".r
  // First parts that are neither catalogs nor schemas.
  private val Reserved = Set("global_temp", "session", "system", "builtin", SparkCatalog)
  private val Formats = Set("delta", "parquet", "csv", "json", "orc", "text", "avro", "xml", "binaryfile")

  def database(catalog: String, schema: String): String =
    if (lower(catalog) == MainCatalog) escape(schema) else s"${escape(catalog)}__${escape(schema)}"

  def catalogOf(database: String): String =
    if (database.contains("__")) unescape(database.split("__").head) else MainCatalog

  def schemaOf(database: String): String = unescape(database.split("__").last)

  def current(spark: SparkSession): Names =
    new Names(spark, catalogOf(spark.sessionState.catalog.getCurrentDatabase))

  private def lower(name: String) = name.toLowerCase(Locale.ROOT)

  private def escape(name: String) =
    Unsafe.replaceAllIn(lower(name), found => f"0x${found.matched.head.toInt}%04x")

  private def unescape(name: String) = Escaped.replaceAllIn(name, found =>
    scala.util.matching.Regex.quoteReplacement(Integer.parseInt(found.group(1), 16).toChar.toString))
}

/** Turns the names that code uses into Spark's, while `catalog` is the current one. */
class Names(spark: SparkSession, val catalog: String) {
  import Names._

  private def databases = spark.sharedState.externalCatalog

  def schema: String = schemaOf(spark.sessionState.catalog.getCurrentDatabase)

  def catalogs: Array[String] = databases.listDatabases().map(catalogOf).distinct.sorted.toArray

  def schemasIn(catalog: String): Array[String] =
    databases.listDatabases().filter(catalogOf(_) == lower(catalog)).map(schemaOf).toArray

  /** The database that stands for a schema, unless the name is Spark's own business. */
  def databaseOf(parts: Seq[String]): Option[String] = parts match {
    case _ if parts.isEmpty || isSparks(parts) => None
    case Seq(name) if name.contains("__") && databases.databaseExists(name) => Some(name)
    case Seq(schema) => Some(database(catalog, schema))
    case Seq(catalog, schema) => Some(database(catalog, schema))
    case _ => None
  }

  /** For `spark.catalog`, which takes a schema's name as text. */
  def databaseNamed(name: String): String = {
    val parts = org.apache.spark.sql.catalyst.parser.CatalystSqlParser.parseMultipartIdentifier(name)
    databaseOf(parts).getOrElse(name)
  }

  def ofSchema(parts: Seq[String]): Seq[String] = databaseOf(parts).fold(parts)(Seq(SparkCatalog, _))

  /** Also of a view or a function. */
  def ofTable(parts: Seq[String]): Seq[String] = databaseOf(parts.dropRight(1)) match {
    case Some(database) if !isPath(parts) =>
      assume(database)
      Seq(SparkCatalog, database, parts.last)
    case _ => parts
  }

  /** Of `catalog.schema.table.column`. Most names this long are fields of a struct. */
  def ofColumn(parts: Seq[String]): Seq[String] = databaseOf(parts.take(2)) match {
    case Some(database) if databases.databaseExists(database) =>
      Seq(SparkCatalog, database) ++ parts.drop(2)
    case _ => parts
  }

  /** In a workspace, someone has made the catalogs and schemas before a job runs. */
  def assume(database: String): Unit = if (!databases.databaseExists(database)) {
    val location = spark.sessionState.catalog.getDefaultDBPath(database)
    val definition = CatalogDatabase(database, "", location, Map(Assumed -> "true"))
    spark.sessionState.catalog.createDatabase(definition, ignoreIfExists = true)
  }

  /** As in delta.`/path`. In the main catalog, Spark itself looks for such a table first. */
  private def isPath(parts: Seq[String]): Boolean = parts.last.contains("/") ||
    (parts.size == 2 && Formats(lower(parts.head)) && (catalog == MainCatalog || !parts.last.matches("\\w+")))

  private def isSparks(parts: Seq[String]): Boolean = {
    val inOtherCatalog = spark.catalog.currentCatalog() != SparkCatalog
    Reserved(lower(parts.head)) || spark.conf.getOption(s"spark.sql.catalog.${parts.head}").nonEmpty ||
      (inOtherCatalog && parts.size == 1)
  }
}
