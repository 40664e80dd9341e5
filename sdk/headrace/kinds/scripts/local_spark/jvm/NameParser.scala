package headrace.spark

import org.apache.spark.sql.{SparkSession, SparkSessionExtensions}
import org.apache.spark.sql.catalyst.{FunctionIdentifier, TableIdentifier}
import org.apache.spark.sql.catalyst.expressions.Expression
import org.apache.spark.sql.catalyst.parser.{ParameterContext, ParserInterface}
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.execution.SparkSqlParser
import org.apache.spark.sql.types.{DataType, StructType}

/** What `spark.sql.extensions` names. It comes last there, so it sees Delta's commands too. */
class Extension extends (SparkSessionExtensions => Unit) {
  def apply(extensions: SparkSessionExtensions): Unit = extensions.injectParser { (spark, parser) =>
    SharedCatalog.install(spark)
    new NameParser(spark, parser)
  }
}

/** Every name passes through the parser, whether it is in SQL or given to a method. */
class NameParser(spark: SparkSession, parser: ParserInterface) extends ParserInterface {
  private lazy val sparksOwn = new SparkSqlParser()
  private def names = Names.current(spark)

  private def renamingFor(text: String) =
    new Renaming(Renaming.catalogOf(text).fold(names)(new Names(spark, _)))

  def parsePlan(text: String): LogicalPlan =
    renamingFor(text).of(parser.parsePlan(UnityStatements.translate(text)))

  override def parsePlanWithParameters(text: String, values: ParameterContext): LogicalPlan = {
    // Delta's parser drops the values, and its own statements take none.
    val hasValues = values.asInstanceOf[Product].productElement(0).asInstanceOf[Iterable[_]].nonEmpty
    val isDeltas = parser.getClass.getName == "io.delta.sql.parser.DeltaSqlParser"
    val binding = if (hasValues && isDeltas) sparksOwn else parser
    renamingFor(text).of(binding.parsePlanWithParameters(UnityStatements.translate(text), values))
  }

  def parseQuery(text: String): LogicalPlan = renamingFor(text).of(parser.parseQuery(text))

  def parseExpression(text: String): Expression = renamingFor(text).of(parser.parseExpression(text))

  def parseMultipartIdentifier(text: String): Seq[String] = {
    val parts = parser.parseMultipartIdentifier(text)
    if (isAskedByDeltaTable) parts else names.ofTable(parts)
  }

  /** It parses its own name again, which is Spark's already and may look like a schema's here. */
  private def isAskedByDeltaTable: Boolean = new Throwable().getStackTrace.take(4)
    .exists(_.getClassName == "org.apache.spark.sql.delta.catalog.DeltaTableV2")

  def parseTableIdentifier(text: String): TableIdentifier = parseMultipartIdentifier(text) match {
    case Seq(Names.SparkCatalog, database, table) => TableIdentifier(table, Some(database))
    case _ => parser.parseTableIdentifier(text)
  }

  def parseFunctionIdentifier(text: String): FunctionIdentifier = parser.parseFunctionIdentifier(text)

  def parseTableSchema(text: String): StructType = parser.parseTableSchema(text)

  def parseDataType(text: String): DataType = parser.parseDataType(text)

  def parseRoutineParam(text: String): StructType = parser.parseRoutineParam(text)
}

/** Unity Catalog's own statements, as ones that Spark can parse. */
object UnityStatements {
  private val Start = """(?is)(?:\s|--[^\n]*+|/\*.*?\*/)*+"""
  private val Name = """(IDENTIFIER\s*\(.*?\)(?=[\s;]*$|\s+(?:COMMENT|MANAGED))|`[^`]+`|'[^']+'|[\w-]+)"""
  private val UseCatalog = s"""$Start(?:USE|SET)\\s+CATALOG\\s+$Name[\\s;]*""".r
  private val CreateCatalog = s"""${Start}CREATE\\s+CATALOG\\s+(?:IF\\s+NOT\\s+EXISTS\\s+)?$Name.*""".r
  private val CreateVolume = s"""${Start}CREATE\\s+(?:EXTERNAL\\s+)?VOLUME\\s.*""".r
  private val Computed = """(?is)IDENTIFIER\s*\((.*)\)""".r

  def translate(text: String): String = text match {
    case UseCatalog(name) => s"USE ${defaultSchemaOf(name)}"
    case CreateCatalog(name) => s"CREATE SCHEMA IF NOT EXISTS ${defaultSchemaOf(name)}"
    case CreateVolume() => "SELECT 1 WHERE false" // a volume is a mapped folder here
    case _ => text
  }

  private def defaultSchemaOf(catalog: String) = catalog match {
    case Computed(expression) => s"IDENTIFIER($expression || '.default')"
    case _ => s"`${catalog.replaceAll("[`']", "")}`.default"
  }
}
